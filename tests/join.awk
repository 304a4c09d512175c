# Joins C++ sources, given by absolute paths, into one, so that the headers and templates that they share are compiled
# once. All their includes come first. Then comes the rest of each file in a namespace of its own, so that names cannot
# clash. A file that defines something in another namespace cannot be wrapped: it goes last, and its names are global.
#
# The text is copied and not included, because some warnings and clang-tidy checks look only at the main file.

FNR == 1 { path[++files] = FILENAME; depth = 0; in_head = 0; in_main = 0 }

/^#if/ { ++depth }
/^#endif/ { --depth }
/^#include/ { in_head = 1 }
in_head { head[files] = FNR; in_head = depth > 0 }

/^#include "/ {
    split($0, quoted, "\"")
    beside = FILENAME
    sub(/[^\/]*$/, "", beside)
    beside = beside quoted[2]
    if ((getline unused < beside) > 0) $0 = "#include \"" beside "\""
    close(beside)
}

/^(namespace [a-z_:]+( WEFT_ISA)? \{|struct [a-z_]+::|extern "C"|template [a-z])/ { global[files] = 1 }
/^[a-z][^(=]* [a-z_]+(::[a-z_]+)+\(/ { global[files] = 1 }

# Programs can be joined for checking, though not for linking.
/^int main\(.*\{$/ { in_main = 1 }
/^int main\(/ { sub(/main/, "main_" files) }
in_main && /^\}/ { $0 = "return 0; " $0; in_main = $0 ~ /\{$/ }

{ text[files, FNR] = $0; size[files] = FNR }

function copy(file, first, last,    line) {
    print "#line " first " \"" path[file] "\""
    for (line = first; line <= last; ++line) print text[file, line]
}

END {
    for (file = 1; file <= files; ++file) {
        print "#define WEFT_JOINED_" file  # after a macro, clang-tidy forgets which headers the last file included
        copy(file, 1, head[file])
    }
    for (file = 1; file <= files; ++file) {
        if (file in global) continue
        name = substr(path[file], match(path[file], /[^\/]*\/[^\/]*$/))
        gsub(/[^A-Za-z0-9]/, "_", name)
        print "namespace " name " {"
        copy(file, head[file] + 1, size[file])
        print "}"
    }
    for (file = 1; file <= files; ++file)
        if (file in global) copy(file, head[file] + 1, size[file])
}
