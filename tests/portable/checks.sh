# Part of the stage `portable`: runs the programs of this folder on this CPU and on emulated ones.

# prints STATUS PATTERN CPU PROGRAM: whether the program exits with STATUS, and its output matches the glob PATTERN.
prints() {
    local emulator=() output status=0
    [[ $3 == native ]] || emulator=(qemu-x86_64 -cpu "$3")
    output=$("${emulator[@]}" "$4" 2>&1) || status=$?
    output=$(grep -v '^qemu-x86_64: warning' <<<"$output")
    [[ $status != "$1" || $output != $2 ]] || return 0
    printf '%s\n' "FAILED $4 on $3: expected status $1 and" "  $2" "but got status $status and" "  $output"
    return 1
}

# The best instruction set of this machine, as the kernel sees it.
best_native_set() {
    local flags
    flags="$(grep -m1 '^flags' /proc/cpuinfo) "
    case $flags in
        *" avx512_vnni "*) echo avx512_vnni ;;
        *" avx512bw "*) echo avx512 ;;
        *" avx_vnni "*) echo avx2_vnni ;;
        *" avx2 "*) echo avx2 ;;
        *) echo portable ;;
    esac
}

# What lifetime.cpp prints when it runs the code of one set alone.
life() { echo "1:early:$1 2:global:$1 3:caught:$1 4:settings:$1 5:destructor:$1 6:finaliser:$1 "; }

# check_portable_programs FOLDER KERNEL_SET...
check_portable_programs() {
    local bin=$1 lacks="weft: this program was compiled for instructions that this CPU lacks:" best program
    best=$(best_native_set)
    unset WEFT_INSTRUCTION_SET

    check prints 0 "portable of portable" Nehalem "$bin/kernels"
    check prints 0 "avx2 of avx2" Haswell "$bin/kernels"
    if [[ " ${*:2} " == *" $best "* ]]; then
        check prints 0 "$best of $best" native "$bin/kernels"
    else
        check prints 0 "avx2 of $best" native "$bin/kernels"
    fi
    WEFT_INSTRUCTION_SET=portable check prints 0 "portable of $best" native "$bin/kernels"

    for program in "$bin"/{oldest,newest}_first; do
        check prints 0 "$(life portable)" qemu64 "$program"
        check prints 0 "$(life portable)" Nehalem "$program"
        check prints 0 "$(life portable)" Haswell,-xsave "$program"  # the system does not save AVX registers
        check prints 0 "$(life avx2)" Haswell "$program"
    done
    check prints 0 "$(life "${best%_vnni}")" native "$bin/oldest_first"
    WEFT_INSTRUCTION_SET=avx2_vnni check prints 1 "$lacks avxvnni"$'\n*' Haswell "$bin/oldest_first"
    WEFT_INSTRUCTION_SET=avx512 check prints 1 "*is avx512, but this program has only: avx512_vnni avx2 portable" \
        native "$bin/newest_first"
    check prints 1 "$lacks bmi bmi2 f16c fma avx2"$'\n*' Nehalem "$bin/only_avx2"

    check prints 0 "$(life avx2)" Haswell "$bin/ordinary"
    check prints 1 "$lacks movbe lzcnt bmi bmi2 avx f16c fma avx2"$'\n*' Nehalem "$bin/ordinary"
    check prints 1 "$lacks fma"$'\n*' Haswell,-fma "$bin/ordinary"
    check prints 0 fallback Nehalem "$bin/own_dispatch"
    check prints 0 avx2 Haswell "$bin/own_dispatch"
    check prints 0 "the same" native "$bin/exchange"
}
