// Adds Mamba to weft from outside: three operations, and a family whose two scans keep their state in recurrent slots.
//
//   example-mamba MODEL --to OUTPUT        converts between a Hugging Face folder and GGUF
//   example-mamba MODEL FOLDER TEXT...     feeds the texts as one batch, and prints each one's likeliest next token
//
// Text i goes on from FOLDER/i.state if that is there. Its new state goes there too, and its logits to FOLDER/i.npy.
#include <weft/io/npy.hpp>
#include <weft/llm.hpp>

#include <iostream>

using namespace weft;

/// log(1 + exp(x))
struct softplus_op : elementwise_op {};

/// Each channel's weighted sum of its last few inputs. The taps are [width, channels], oldest first, and the state has
/// the inputs before this one.
struct causal_conv_op : scan_op {
    static constexpr std::string_view name = "causal_conv";
    static constexpr std::array inputs{scan_input::like_result, scan_input::like_state};

    static shape<2> state_shape(const shape<2>& x, const shape<2>& taps) { return {taps[0] - 1, x[1]}; }
};

/// In each channel, h = exp(dt a) h + dt x b, and then y = sum(h c). a and the state h are [size, channels], and each
/// token's b and c are [size].
struct selective_scan_op : scan_op {
    static constexpr std::string_view name = "selective_scan";
    static constexpr std::array inputs{scan_input::like_result, scan_input::like_result, scan_input::like_state,
                                       scan_input::whole_row, scan_input::whole_row};

    static shape<2> state_shape(const shape<2>& /*x*/, const shape<2>& /*dt*/, const shape<2>& a, const shape<2>& b,
                                const shape<2>& c) {
        if (b[1] != a[0] || c[1] != a[0]) throw shape_error("selective_scan: b and c need a value for each row of a");
        return a;
    }
};

template <>
struct weft::kernel<softplus_op, host_memory> {
    static simd::floats run(softplus_op /*op*/, simd::floats x) {
        const simd::floats small = simd::exp(-abs(x));
        const simd::floats rounded = small + 1.0F;
        const simd::floats lost = small - (rounded - 1.0F);  // which would be most of a small result
        return simd::maximum(x, 0.0F) + (simd::log(rounded) + simd::divide(lost, rounded));
    }
};

template <>
struct weft::kernel<causal_conv_op, host_memory> {
    static void run(causal_conv_op /*op*/, scan_rows<float> past, std::span<float> y, std::span<const float> x,
                    scan_rows<const float> taps) {
        simd::for_each_chunk(y.size(), [&](auto chunk) {
            simd::floats later = chunk.load(x);
            simd::floats total = simd::product(later, chunk.load(taps[past.size()]));
            for (std::size_t i = past.size(); i-- > 0;) {
                const simd::floats earlier = chunk.load(past[i]);
                total = simd::fma(earlier, chunk.load(taps[i]), total);
                chunk.store(past[i], later);
                later = earlier;
            }
            chunk.store(y, total);
        });
    }
};

template <>
struct weft::kernel<selective_scan_op, host_memory> {
    static void run(selective_scan_op /*op*/, scan_rows<float> h, std::span<float> y, std::span<const float> x,
                    std::span<const float> dt, scan_rows<const float> a, std::span<const float> b,
                    std::span<const float> c) {
        simd::for_each_chunk(y.size(), [&](auto chunk) {
            const simd::floats time = chunk.load(dt);
            const simd::floats input = simd::product(time, chunk.load(x));
            simd::floats total(0);
            for (std::size_t i = 0; i < h.size(); ++i) {
                const simd::floats decay = simd::exp(simd::product(time, chunk.load(a[i])));
                const simd::floats next = simd::fma(decay, chunk.load(h[i]), simd::product(input, b[i]));
                chunk.store(h[i], next);
                total = simd::fma(next, c[i], total);
            }
            chunk.store(y, total);
        });
    }
};

struct mamba_family {
    static constexpr std::array names{nn::family_name{"mamba", "mamba", "MambaForCausalLM"}};
    static constexpr nn::frame_names frame{.base = "backbone",
                                           .embedding = {"backbone.embeddings", "token_embd"},
                                           .layers = {"backbone.layers", "blk"},
                                           .norm = {"backbone.norm_f", "output_norm"}};

    /// The defaults are transformers'.
    struct settings {
        std::size_t layers = 32, dim = 768, vocab = 50280;
        std::size_t channels = 1536, state_size = 16, conv_width = 4, time_rank = 48;
        float eps = 1e-5F;
        bool tied_embeddings = true, bias = false, conv_bias = true;
    };

    static void table(settings& s, nn::setting_table& f) {
        f.size({"num_hidden_layers", "block_count", "layers"}, s.layers, 1024);
        f.size({"hidden_size", "embedding_length", "dim"}, s.dim);
        f.size({"state_size", "ssm.state_size"}, s.state_size);
        f.size({"conv_kernel", "ssm.conv_kernel"}, s.conv_width);
        if (f.reading()) {  // a config may leave these to `expand` and to "auto"
            const nn::tensor_name times{"backbone.layers.0.mixer.dt_proj.weight", "blk.0.ssm_dt.weight"};
            s.channels = f.extent_of(times, 2, 0, 1 << 20);
            s.time_rank = f.extent_of(times, 2, 1, 1 << 20);
            s.vocab = f.extent_of({"backbone.embeddings.weight", "token_embd.weight"}, 2, 0, 1 << 24);
        } else {
            f.size({"intermediate_size", "ssm.inner_size"}, s.channels);
            f.size({"time_step_rank", "ssm.time_step_rank"}, s.time_rank);
            f.size({"vocab_size", "vocab_size", "vocab"}, s.vocab, 1 << 24);
        }
        f({"layer_norm_epsilon", "attention.layer_norm_rms_epsilon", "eps"}, s.eps);
        f.one_of({"hidden_act"}, {"silu", "swish"});
        f.require({.gguf = "ssm.dt_b_c_rms"}, false);
        nn::tie_row(s.tied_embeddings, f);
        f.aside({"use_bias"}, s.bias);
        f.aside({"use_conv_bias"}, s.conv_bias);
        if (!f.in(nn::dialect::gguf)) return;
        if (f.writing() && (s.bias || !s.conv_bias)) f.lacks("choice of biases");
        if (f.writing() && s.channels != 2 * s.dim) f.lacks("expansion other than 2");
        f.record({.gguf = "context_length"}, std::size_t{1} << 20);  // llama.cpp wants one
    }

    template <class Spec>
    struct block {
        std::size_t layer;
        nn::rms_norm<Spec> norm;
        nn::dense<Spec> in, select, time, out;
        basic_tensor<f32, typename Spec::memory, dyn, dyn> taps, a;
        vector_of<Spec, dyn> conv_bias, skip;
        bool has_conv_bias;

        block(const settings& s, const nn::layer_place& place)
            : layer(place.index),
              norm(s),
              in(2 * s.channels, s.dim, {.bias = s.bias}),
              select(s.time_rank + 2 * s.state_size, s.channels),
              time(s.channels, s.time_rank, {.bias = true}),
              out(s.dim, s.channels, {.bias = s.bias}),
              taps(s.conv_width, s.channels),
              a(s.state_size, s.channels),
              conv_bias(s.channels),
              skip(s.channels),
              has_conv_bias(s.conv_bias) {
            place.declare(recurrent_slot{"conv", {s.conv_width - 1, s.channels}});
            place.declare(recurrent_slot{"ssm", {s.state_size, s.channels}});
        }

        void forward(executor auto& exec, const auto& step, rows_of<Spec, dyn> x) const {
            const std::size_t channels = skip.size();
            const std::size_t rank = time.inputs();
            const std::size_t size = a.extent(0);
            auto both = exec.template scratch<f32, dyn, dyn>(x.extent(0), in.outputs());
            auto selected = exec.template scratch<f32, dyn, dyn>(x.extent(0), select.outputs());
            const auto u = slice<1>(both, 0, channels);
            const auto gate = slice<1>(both, channels, 2 * channels);
            auto v = exec.template scratch<f32, dyn, dyn>(x.extent(0), channels);

            both.on(exec) = in(norm(x));
            v.on(exec) = silu(make_scan(causal_conv_op{}, step.recurrent(layer, "conv"), u, taps) + conv_bias);
            selected.on(exec) = select(v);
            const auto dt = make_expression(softplus_op{}, time(slice<1>(selected, 0, rank)));
            const auto b = slice<1>(selected, rank, rank + size);
            const auto c = slice<1>(selected, rank + size, rank + 2 * size);
            const auto y = make_scan(selective_scan_op{}, step.recurrent(layer, "ssm"), v, dt, a, b, c);
            x.on(exec) += out((y + v * skip) * silu(gate));
        }

        void visit(auto&& f) {
            using enum nn::dialect;
            const nn::value_change from_log{[](float stored) { return -std::exp(stored); },
                                            [](float own) { return std::log(-own); }};
            const std::vector<std::size_t> conv1d{taps.extent(1), 1, taps.extent(0)};
            f({"norm", "attn_norm"}, norm);
            f({"mixer.in_proj", "ssm_in"}, in);
            f({"mixer.conv1d.weight",
               {{.in = transformers, .name = "mixer.conv1d.weight", .shape = conv1d, .transposed = true},
                {.in = gguf, .name = "ssm_conv1d.weight", .transposed = true}}},
              taps);
            if (has_conv_bias) f({"mixer.conv1d.bias", "ssm_conv1d.bias"}, conv_bias);
            f({"mixer.x_proj", "ssm_x"}, select);
            f({"mixer.dt_proj", "ssm_dt"}, time);
            f({"mixer.A",
               {{.in = transformers, .name = "mixer.A_log", .transposed = true, .values = from_log},
                {.in = gguf, .name = "ssm_a", .transposed = true}}},
              a);
            f({"mixer.D", "ssm_d"}, skip);
            f({"mixer.out_proj", "ssm_out"}, out);
        }
    };

    template <class Spec>
    using model = nn::decoder<mamba_family, Spec>;
};

using families = family_list<mamba_family>;

void feed(const any_model& model, const std::filesystem::path& folder, std::span<char*> texts) {
    const auto file = [&](std::size_t i, const char* ending) { return folder / (std::to_string(i) + ending); };
    std::vector<std::vector<token>> tokens;
    std::vector<any_state> states;
    for (std::size_t i = 0; i < texts.size(); ++i) {
        tokens.push_back(model.tokenizer().encode(texts[i]));
        states.push_back(exists(file(i, ".state")) ? load_state(model, file(i, ".state")) : model.make_state());
    }
    tensor<f32, dyn, dyn> logits(texts.size(), model.vocab_size());
    std::vector<sequence<any_state>> batch;
    batch.reserve(texts.size());
    for (std::size_t i = 0; i < texts.size(); ++i) batch.push_back({tokens[i], &states[i], slice(logits, i, i + 1)});

    cpu_executor cpu;
    model.forward(cpu, batch);

    create_directories(folder);
    for (std::size_t i = 0; i < texts.size(); ++i) {
        save_state(model, states[i], file(i, ".state"));
        write_npy(file(i, ".npy"), logits[i]);
        const std::span row(logits[i].data(), model.vocab_size());
        const std::array best{static_cast<token>(std::ranges::max_element(row) - row.begin())};
        std::cout << model.tokenizer().decode(best) << '\n';
    }
}

int main(int argc, char** argv) try {
    const std::span words(argv, static_cast<std::size_t>(argc));
    if (argc < 4) throw value_error("usage: example-mamba MODEL --to OUTPUT, or example-mamba MODEL FOLDER TEXT...");
    if (std::string_view(words[2]) == "--to")
        convert<families>(words[1], words[3]);
    else
        feed(open_model<dtype_list<f32, f16, bf16, q8_0>, families>(words[1]), words[2], words.subspan(3));
} catch (const std::exception& problem) {
    std::cerr << problem.what() << '\n';
    return 2;
}
