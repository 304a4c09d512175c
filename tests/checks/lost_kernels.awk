# Fails if a kernel in the PTX traps or writes nothing: awk -f lost_kernels.awk FILE.ptx...
#
# Where device code calls a constexpr function that indexes a static table, nvcc 13 gives no warning, and replaces the
# rest of the kernel with a trap. No kernel of ours traps by design.

function lose(cause) {
    print FILENAME ": " kernel " " cause
    ++lost
}

/^(\.[a-z]+ )*\.entry / { kernel = $NF; writes = traps = 0; ++kernels }
/[ \t](st|atom|red)\./ && !/\.(local|param|shared)/ { writes = 1 }
/[ \t]trap;/ { traps = 1 }
/^}/ && kernel {
    if (traps) lose("traps")
    else if (!writes) lose("writes nothing")
    kernel = ""
}

END {
    print kernels + 0 " kernels, " lost + 0 " lost"
    exit lost || !kernels
}
