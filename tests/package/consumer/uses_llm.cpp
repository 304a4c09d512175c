// Succeeds if weft::llm brings the headers and libraries that it needs, and weft::native this CPU's instructions.
#include <weft/io/json.hpp>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <utf8proc.h>

int main() {
#if defined(__x86_64__) && !defined(__AVX2__)
    if (__builtin_cpu_supports("avx2")) return 1;
#endif
    const bool json = weft::detail::parse_json("[1, 2]", "text").size() == 2;
    const bool pcre2 = pcre2_config(PCRE2_CONFIG_VERSION, nullptr) > 0;
    return json && pcre2 && utf8proc_toupper('a') == 'A' ? 0 : 1;
}
