"""What a family with experts must pass as well."""

import json

from family_checks import EXACT
from llama_models import reference_logits
from test_convert import gguf_tensors
from test_granite import divergence, words
from test_rwkv import log_softmax


def check_calibration(weft, folder, model, tmp_path):
    """Every stack of experts is fitted, and the model is nearer to the exact one. Gives the tensors of both files."""
    (tmp_path / "text").write_text(words(1, 300))
    rounding = ("--weights", "q4_0", "--head-weights", "f32")
    files = tmp_path / "plain.gguf", tmp_path / "fitted.gguf"
    weft.run("convert", folder, files[0], *rounding)
    weft.run("convert", folder, files[1], *rounding, "--calibrate", tmp_path / "text", "--calibrate-tokens", 768)
    plain, fitted = map(gguf_tensors, files)
    stacks = [name for name in plain if name.endswith(("_exps.weight", "_shexp.weight")) and "gate_inp" not in name]
    assert stacks
    assert [name for name in stacks if fitted[name][0] != "Q4_0" or fitted[name] == plain[name]] == []
    assert {fitted[name][0] for name in plain if "gate_inp" in name} == {"F32"}

    tokens = json.loads(weft.run("tokenize", folder, "--file", "-", stdin=words(2, 60).encode()).stdout)[:200]
    exact = log_softmax(reference_logits(model, tokens))
    before, after = (divergence(exact, log_softmax(weft.logits(one, tokens, *EXACT))) for one in files)
    assert after < 0.85 * before
    return plain, fitted
