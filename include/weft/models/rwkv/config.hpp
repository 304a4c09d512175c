// The settings of an RWKV model: those fixed at compile time, and all of them at run time.
#pragma once

#include <weft/nn/spec.hpp>

#include <cmath>

namespace weft {

/// The numbers are rwkv.cpp's: 5.1 has one decay for each head and no gate, and 5.2 has a gate and a decay for each
/// channel. In a spec, `any` leaves the version to run time.
enum class rwkv_version { any, v4, v5_1, v5_2, v6, v7 };

constexpr std::string_view name_of(rwkv_version which) {
    constexpr std::array<std::string_view, 6> names{"any", "4", "5.1", "5.2", "6", "7"};
    const auto index = static_cast<std::size_t>(which);
    return index < names.size() ? names[index] : "unknown";
}

/// Leaves everything to run time. Derive from it to fix the version, the weights' dtype or any of the extents.
struct rwkv_spec : model_spec {
    using low_rank_weight = any_dtype;  ///< of the thin matrices in versions 6 and 7, which are best left in float
    static constexpr rwkv_version version = rwkv_version::any;
    static constexpr std::size_t dim = dyn, head_size = dyn, ffn = dyn, layers = dyn, vocab = dyn;
};

/// A setting that the version has no use for is ignored.
struct rwkv_config {
    rwkv_version version = rwkv_version::any;
    std::size_t dim = 0;
    std::size_t head_size = 64;  ///< from version 5
    std::size_t ffn = 0;         ///< 0 means 4 * dim
    std::size_t layers = 1, vocab = 1;
    std::size_t mix_rank = 32;                                     ///< version 6: of each input's token shift
    std::size_t decay_rank = 64;                                   ///< versions 6 and 7
    std::size_t rate_rank = 64, value_rank = 32, gate_rank = 128;  ///< version 7: of a, v and g
    float eps = 1e-5F;                                             ///< of the layer norms
    float group_eps = 64e-5F;  ///< of the norm of each head. rwkv.cpp runs version 5 with 1e-5.
    /// If not 0, x is halved after every so many layers, whose output matrices are stored divided to match.
    std::size_t rescale_every = 0;
    bool tied_embeddings = false;

    bool operator==(const rwkv_config&) const = default;

    /// What a spec fixes, with defaults for the rest.
    template <class Spec>
    static rwkv_config of() {
        return {.version = Spec::version,
                .dim = detail::fixed_or_zero(Spec::dim),
                .head_size = Spec::head_size == dyn ? 64 : Spec::head_size,
                .ffn = detail::fixed_or_zero(Spec::ffn),
                .layers = Spec::layers == dyn ? 1 : Spec::layers,
                .vocab = Spec::vocab == dyn ? 1 : Spec::vocab};
    }

    /// This config with its zeros filled in, and a head size of 1 for version 4. Throws value_error for a setting that
    /// is out of range, and shape_error for one that the spec fixes at another value.
    template <class Spec = rwkv_spec>
    [[nodiscard]] rwkv_config checked() const {
        using namespace detail;
        rwkv_config c = *this;
        if (version < rwkv_version::v4 || version > rwkv_version::v7)
            fail<value_error>("rwkv: version is ", name_of(version), ", but it must be 4, 5.1, 5.2, 6 or 7");
        if (Spec::version != rwkv_version::any && version != Spec::version)
            fail<shape_error>("rwkv: version is ", name_of(version), ", but the spec fixes it at ",
                              name_of(Spec::version));
        check_setting("rwkv: dim", dim, most_width, Spec::dim);
        if (ffn == 0) c.ffn = 4 * dim;
        if (version == rwkv_version::v4)
            c.head_size = 1;
        else
            check_setting("rwkv: head_size", head_size, dim, Spec::head_size);
        check_setting("rwkv: ffn", c.ffn, most_width, Spec::ffn);
        check_setting("rwkv: layers", layers, most_layers, Spec::layers);
        check_setting("rwkv: vocab", vocab, most_vocab, Spec::vocab);
        if (version == rwkv_version::v6) check_setting("rwkv: mix_rank", mix_rank, most_width);
        if (version >= rwkv_version::v6) check_setting("rwkv: decay_rank", decay_rank, most_width);
        if (version == rwkv_version::v7) {
            check_setting("rwkv: rate_rank", rate_rank, most_width);
            check_setting("rwkv: value_rank", value_rank, most_width);
            check_setting("rwkv: gate_rank", gate_rank, most_width);
        }
        if (dim % c.head_size != 0)
            fail<value_error>("rwkv: dim is ", dim, ", which is no multiple of head_size, ", head_size);
        if (!(eps >= 0 && std::isfinite(eps) && group_eps >= 0 && std::isfinite(group_eps)))
            fail<value_error>("rwkv: eps is ", eps, " and group_eps is ", group_eps,
                              ", but they must be finite and not negative");
        return c;
    }
};

}  // namespace weft
