// Chat in ten lines: example-chat MODEL
#include <weft/llm.hpp>

#include <iostream>

int main(int argc, char** argv) {
    weft::session chat(weft::open_model(argc > 1 ? argv[1] : "model.gguf"), {.system = "Be brief."});
    for (std::string line; std::getline(std::cin, line); std::cout << '\n')
        for (std::string_view piece : chat.reply(line)) std::cout << piece << std::flush;
}
