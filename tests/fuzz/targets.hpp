// What the fuzzer's two halves share. Only the one that runs weft's parsers is compiled to report its coverage.
#pragma once

#include <filesystem>
#include <string>

namespace weft::test {

// Each takes a bundle's files as far as a program would, and throws what weft does.
void run_model(const std::filesystem::path& path, const std::string& weights);
void run_tensors(const std::filesystem::path& path);
void run_tokenizer(const std::filesystem::path& path, const std::string& text);
void run_chat_template(const std::filesystem::path& path);
/// Renders one conversation. Recognising a template renders hundreds, so that target tries far fewer inputs.
void run_jinja(const std::string& source);
void run_calibration_cache(const std::filesystem::path& path);

/// `models` holds the files "llama" and "rwkv", which are opened once. The state may be either's.
void run_state(const std::filesystem::path& models, const std::filesystem::path& path, bool recurrent, bool narrowed);
/// Saves a state of one of them after three tokens; `kv` is a kv_dtype's name.
void save_seed_state(const std::filesystem::path& models, const std::string& kv, const std::filesystem::path& path);

}  // namespace weft::test
