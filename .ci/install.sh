# Part of ./dev: installs what is missing, from Debian, PyPI and conda-forge, and says what.

cache=${XDG_CACHE_HOME:-$HOME/.cache}/weft
venv=${WEFT_VENV:-$cache/venv}
cpp_packages=(g++ cmake ninja-build libxsimd-dev nlohmann-json3-dev libpcre2-dev libutf8proc-dev libcli11-dev
    libedit-dev doctest-dev libeigen3-dev)
mpi_packages=(libopenmpi-dev openmpi-bin iproute2)  # optional for a build; the stages that test ranks install them
script_packages=(gguf huggingface_hub matplotlib numpy)  # what Python outside tests/ may import

say() { echo "dev: $*" >&2; }

# in_turn LOCK COMMAND...: stages run side by side, but use an installer or a build folder one at a time.
in_turn() {
    mkdir -p "$(dirname "$1")"
    (
        if command -v flock >/dev/null; then flock 9; fi
        "${@:2}" 9>&-
    ) 9>"$1"
}

# need_apt PACKAGE...
need_apt() {
    if ! command -v apt-get >/dev/null; then
        say "there is no apt-get, so this system's equivalents of these must be installed: $*"
        return
    fi
    local package missing=()
    for package; do
        [[ $(dpkg-query -W -f '${db:Status-Status} ' "$package" 2>/dev/null) =~ (^| )installed ]] || missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    in_turn "$cache/apt.lock" install_apt "${missing[@]}"
}
install_apt() {
    local as_root=()
    say "installing with apt: $*"
    ((EUID == 0)) || as_root=(sudo)
    "${as_root[@]}" apt-get update -qq >&2 || say "apt-get update failed; trying the lists that apt has"
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@" >&2
}

# need_python PACKAGE...: into $venv, at the versions in requirements-dev.txt. A venv from WEFT_VENV is used as it is.
need_python() { [[ -n ${WEFT_VENV:-} ]] || in_turn "$cache/python.lock" install_python "$@"; }
install_python() {
    local pins=$root/requirements-dev.txt package missing=()
    if ! "$venv/bin/python" -c 'import pip' 2>/dev/null; then
        python3 -c 'import ensurepip' 2>/dev/null || need_apt python3 python3-venv ca-certificates || return
        say "making a Python environment in $venv"
        python3 -m venv --clear "$venv" || return
    fi
    for package; do
        package=$(grep "^$package==" "$pins") || { say "a package is missing from $pins: one of $*"; return 1; }
        compgen -G "$venv/lib/python*/site-packages/${package/==/-}.dist-info" >/dev/null || missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    say "installing with pip: ${missing[*]}"
    "$venv/bin/python" -m pip install --quiet --no-compile --disable-pip-version-check --constraint "$pins" "${missing[@]}" >&2
}

need_all_python() { need_python $(grep -o '^[a-z0-9_]*' "$root/requirements-dev.txt"); }

# need_source NAME VERSION: prints the folder of a Python package's unpacked source, which is not built.
need_source() { in_turn "$cache/python.lock" install_source "$@"; }
install_source() {
    local folder=$cache/$1-$2
    if [[ ! -e $folder/.complete ]]; then
        say "downloading with pip: the source of $1 $2"
        "$venv/bin/python" -m pip download --quiet --disable-pip-version-check --no-deps --no-build-isolation \
            --no-binary "$1" --dest "$cache" "$1==$2" >&2 || return
        tar -xzf "$folder.tar.gz" -C "$cache" || return
        rm "$folder.tar.gz"
        touch "$folder/.complete"
    fi
    echo "$folder"
}

# need_conda NAME=VERSION[=BUILD]: prints the folder of an environment that holds the package.
need_conda() { in_turn "$cache/conda.lock" install_conda "$@"; }
install_conda() {
    local name version prefix
    IFS== read -r name version _ <<<"$1"
    prefix=$cache/$name-$version
    if [[ ! -e $prefix/.complete ]]; then
        command -v micromamba >/dev/null || return
        say "installing with micromamba: $1"
        rm -rf "$prefix"
        micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "$1" >&2 || return
        touch "$prefix/.complete"
    fi
    echo "$prefix"
}
