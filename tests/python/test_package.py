"""What is installed: the stubs, the choice of instruction set, the symbols, and the manual's examples."""

import ast
import importlib.metadata
import platform
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import weft
from weft import _core
from weft._operations.methods import Methods

PACKAGE = Path(weft.__file__).parent
FROM_PYTHON = {"__module__", "__doc__", "__new__", "__str__", "__repr__", "__reduce__", "__match_args__", "__weakref__"}


def signature(function):
    """Each parameter's name, kind and default."""
    given = function.args
    positional = [each.arg for each in (*given.posonlyargs, *given.args)]
    defaults = [*given.defaults, *given.kw_defaults]
    return positional, [each.arg for each in given.kwonlyargs], defaults


def check_function(real, stubs):
    assert len(real.__nb_signature__) == len(stubs), real
    for (text, _, values), stub in zip(real.__nb_signature__, stubs, strict=True):
        # Annotations may be C++ names, and nanobind writes a default as \N, its place among the values.
        parameters, found = text[text.index("(") : text.rindex(") ->")], True
        while found:
            parameters, found = re.subn(r"\[[^][]*\]", "", parameters)
        parameters = re.sub(r"\\=?(\d+)", r"values[\1]", re.sub(r": [^,=]+", "", parameters))
        *names, defaults = signature(ast.parse(f"def f{parameters}): ...").body[0])
        *stub_names, stub_defaults = signature(stub)
        assert names == stub_names, text
        for default, stub_default in zip(defaults, stub_defaults, strict=True):
            value, stated = (eval(ast.unparse(node), {"values": values}) for node in (default, stub_default))
            assert stated in (value, ...), text


def check_members(real, body):
    declared = {}
    for node in body:
        name = node.name if isinstance(node, ast.FunctionDef | ast.ClassDef) else None
        name = node.target.id if isinstance(node, ast.AnnAssign) else name
        if name and not re.match("_[A-Z]|__buffer__", name):
            declared.setdefault(name, []).append(node)
    present = set(vars(real)) - FROM_PYTHON - {"__name__", "__package__", "__loader__", "__spec__", "__file__"}
    if "__init__" in present and not hasattr(real.__init__, "__nb_signature__"):
        present.remove("__init__")  # one that only refuses
    if real is weft.Tensor:  # its stub inherits these
        present -= set(vars(Methods))
    assert present == set(declared), real
    for name, (first, *_) in declared.items():
        member = vars(real)[name]
        if isinstance(first, ast.ClassDef):
            if member is weft.Dtype:
                assert {ast.unparse(line) for line in first.body} == {f"{d.name} = {d.value}" for d in member}
            else:
                assert [ast.unparse(base) for base in first.bases] in ([], ["Methods"], [member.__base__.__name__])
                check_members(member, first.body)
        elif isinstance(first, ast.FunctionDef) and "property" in map(ast.unparse, first.decorator_list):
            assert isinstance(member, property), name
        elif isinstance(first, ast.FunctionDef):
            check_function(member, declared[name])


def test_the_stubs_have_the_modules_names_parameters_and_defaults():
    assert (PACKAGE / "py.typed").exists()
    check_members(_core, ast.parse((PACKAGE / "_core.pyi").read_text()).body)


def test_the_version_is_the_librarys():
    assert weft.__version__ == importlib.metadata.version("weft-kernels")


def test_a_module_shows_only_its_entry_and_needs_only_the_systems_libraries():
    modules = list(PACKAGE.rglob("*.so"))
    assert len(modules) >= 2
    for module in modules:
        symbols = subprocess.check_output(["nm", "--dynamic", "--defined-only", "--just-symbols", module], text=True)
        assert symbols.split() == [f"PyInit_{module.name.partition('.')[0]}"]
        needed = re.findall(r"NEEDED +([a-z0-9_+]+)", subprocess.check_output(["objdump", "-p", module], text=True))
        assert set(needed) <= {"libstdc++", "libm", "libgcc_s", "libc", "ld", "libpthread"}


def test_the_module_is_that_of_its_folder(python):
    assert Path(_core.__file__).parent.name == weft.instruction_set
    script = "import sys, weft; print(weft.instruction_set, 'numpy' in sys.modules, 'huggingface_hub' in sys.modules)"
    assert python(script, WEFT_INSTRUCTION_SET=weft.instruction_set).split() == [weft.instruction_set, "False", "False"]
    assert "WEFT_INSTRUCTION_SET is mmx, but" in python(script, status=1, WEFT_INSTRUCTION_SET="mmx")


ALL = "portable avx2 avx2_vnni avx512 avx512_vnni"


@pytest.mark.parametrize(
    ("cpu", "built", "asked", "outcome"),
    [
        ("Nehalem", ALL, "", "loaded portable"),
        ("Haswell", ALL, "", "loaded avx2"),
        ("Haswell", "portable avx512", "", "loaded portable"),
        ("Haswell", ALL, "portable", "loaded portable"),
        ("Haswell", ALL, "avx2_vnni", "avx2_vnni, which this CPU cannot run"),
        (
            "Nehalem",
            "avx2 avx512",
            "",
            "can run none of the instruction sets that weft was built for (avx512, avx2); reinstall it",
        ),
    ],
)
def test_older_cpus_load_the_best_set_that_they_can_run(python, tmp_path, cpu, built, asked, outcome):
    """The real package under QEMU, but for each set's module, which only says that it was chosen."""
    if platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"):
        pytest.skip("needs x86-64 and qemu-x86_64 (Debian: qemu-user)")
    shutil.copytree(PACKAGE, tmp_path / "weft", ignore=shutil.ignore_patterns("_sets"))
    for name in built.split():
        (tmp_path / "weft" / "_sets" / name).mkdir(parents=True)
        (tmp_path / "weft" / "_sets" / name / "_core.py").write_text(f"raise SystemExit('loaded {name}')")
    environment = {"PYTHONPATH": str(tmp_path), "WEFT_INSTRUCTION_SET": asked}
    assert python("import weft", status=1, launcher=["qemu-x86_64", "-cpu", cpu], **environment).endswith(
        outcome + "\n"
    )


@pytest.mark.parametrize(("page", "needs"), [("python.md", ["default_model"]), ("python_operations.md", [])])
def test_the_manuals_examples_run(page, needs, checkout, request, tmp_path, monkeypatch, capsys):
    """A page's examples run as one script. A comment after a print is a line of its output."""
    for fixture in needs:
        request.getfixturevalue(fixture)
    monkeypatch.chdir(tmp_path)
    script = "\n".join(re.findall(r"```python\n(.*?)```", (checkout / "docs" / page).read_text(), re.DOTALL))
    exec(script, {})
    printed, promised = capsys.readouterr().out.splitlines(), re.findall(r"^print\(.*\)  # (.*)", script, re.MULTILINE)
    assert len(promised) > 5
    assert [line for line in promised if line not in printed] == []
