// How the kernels along axes read and write. They hold a float or an i32 alike as a word: 32 bits in a float's place.
#pragma once

#include <weft/cpu/eval/evaluate.hpp>
#include <weft/expr/axes/axis_set.hpp>

WEFT_BEGIN_INTRINSICS
namespace weft::detail::inline WEFT_ISA {

/// A vector of words as what they hold, which is f32 or i32.
template <class T>
WEFT_INLINE auto words_as(simd::floats words) {
    if constexpr (std::same_as<T, f32>)
        return words;
    else
        return simd::bits_of(words);
}

/// The T that a word holds.
template <class T>
WEFT_INLINE T word_at(const float* word) {
    T value;
    std::memcpy(&value, word, sizeof value);
    return value;
}

template <class T>
WEFT_INLINE void set_word(float* word, T value) {
    static_assert(sizeof value == sizeof *word);
    std::memcpy(word, &value, sizeof value);
}

/// Reads an expression's words by their row-major index.
class word_reader {
public:
    /// Words that are stored densely.
    explicit word_reader(const void* words) : dense_(static_cast<const float*>(words)) {}

    /// A source in a frame that is cut into runs or rows. With `to_integers`, its floats become the i32 of the same
    /// value.
    word_reader(const source& from, const frame& in, bool to_integers)
        : from_(&from), columns_(in.flat ? 0 : in.columns), width_(in.width), to_integers_(to_integers) {}

    /// The words if they are stored densely, and otherwise null.
    [[nodiscard]] const float* dense() const { return dense_; }

    /// What the start and the count of every read must be multiples of: a source may need whole rows.
    [[nodiscard]] std::size_t grain() const { return columns_ == width_ && columns_ > 0 ? columns_ : 1; }

    /// Room in every workspace for a read of `count`.
    std::size_t reserve(statement& pass, std::size_t count) const {
        return pass.reserve(dense_ != nullptr ? 0 : count);
    }

    /// The words: either written to `buffer`, or where they already are.
    const float* read(std::size_t first, std::size_t count, float* buffer, const workspace& work) const {
        return dense_ != nullptr ? dense_ + first : evaluate(first, count, buffer, work);
    }

    /// The same, always written to `buffer`.
    void copy(std::size_t first, std::size_t count, float* buffer, const workspace& work) const {
        const float* words = read(first, count, buffer, work);
        if (words != buffer) std::memcpy(buffer, words, count * sizeof(float));
    }

private:
    template <class = void>
    [[gnu::noinline]] const float* evaluate(std::size_t first, std::size_t count, float* buffer,
                                            const workspace& work) const {
        const float* values =
            columns_ == 0 ? from_->read({0, first, count}, buffer, work) : join_rows(first, count, buffer, work);
        if (!to_integers_) return values;
        simd::for_each_chunk(count, [&](auto chunk) WEFT_INLINE_LAMBDA {
            chunk.store(buffer, simd::from_bits(xsimd::to_int(chunk.load(values))));
        });
        return buffer;
    }

    const float* join_rows(std::size_t first, std::size_t count, float* buffer, const workspace& work) const {
        run_of_row run{first / columns_, first % columns_, 0};
        for (std::size_t done = 0; done < count; done += run.count) {
            run.count = std::min(std::min(count - done, width_), columns_ - run.first);
            const float* values = from_->read(run, buffer + done, work);
            if (run.count == count) return values;
            if (values != buffer + done) std::memcpy(buffer + done, values, run.count * sizeof(float));
            run.first += run.count;
            if (run.first == columns_) run = {run.row + 1, 0, run.count};
        }
        return buffer;
    }

    const float* dense_ = nullptr;
    const source* from_ = nullptr;
    std::size_t columns_ = 0, width_ = 0;  // no columns if a run may go past the end of a row
    bool to_integers_ = false;
};

/// Stored elements that are not f32, or have gaps. Without gaps they are one long row, whatever their shape.
template <class = void>
[[gnu::noinline]] word_reader stored_words(strided from, statement& pass, bool to_integers) {
    if (from.is_dense_f32()) return word_reader(from.data);
    if (from.is_dense_scalar()) {
        from.extents = {element_count(from.sizes())};
        from.strides = {1};
        from.rank = 1;
    }
    frame in(pass, from.sizes(), frame::cut::runs);
    const source& values = in.stored(from);
    in.flat = from.rank == 1;
    return {values, in, to_integers};
}

/// x as words of T, which is f32 or i32.
template <class T, class X>
word_reader words_of(const X& x, statement& pass, [[maybe_unused]] frame::cut how = frame::cut::runs) {
    constexpr bool integers = std::same_as<T, i32>;
    constexpr bool too_wide_for_floats = integers && std::same_as<typename X::value_type, i32>;
    if constexpr (stored<X> && !too_wide_for_floats) {
        return stored_words(strided(x.elements), pass, integers);
    } else if constexpr (computed_as<X, T> && std::same_as<T, element_of<X>> && !fuses_itself<X>) {
        return word_reader(dense_elements(pass.cpu, x));
    } else {
        if constexpr (stored<X>)
            if (x.elements.is_contiguous()) return word_reader(x.elements.data());
        frame in(pass, x.shape(), how);
        if constexpr (integers)
            return {bind_chain<T>(x, in), in, false};
        else
            return {bind(x, in), in, false};
    }
}

/// Where a kernel writes the words of `count` results of T: in place, or in scratch if T is narrower than a word.
template <class T>
float* words_for(engine& cpu, T* out, [[maybe_unused]] std::size_t count) {
    if constexpr (sizeof(T) == sizeof(float))
        return reinterpret_cast<float*>(out);
    else
        return cpu.scratch.take<float>(count);
}

/// Finishes what words_for began. A narrow result's words hold i32.
template <class T>
void narrow_words([[maybe_unused]] const float* words, [[maybe_unused]] T* out, [[maybe_unused]] std::size_t count) {
    if constexpr (sizeof(T) < sizeof(float)) {
        std::size_t i = 0;
        for (; i + simd::lanes <= count; i += simd::lanes)
            simd::store_low_bytes(reinterpret_cast<std::int8_t*>(out + i), simd::bits_of(simd::load(words + i)));
        for (; i < count; ++i) out[i] = static_cast<T>(word_at<i32>(words + i));
    }
}

/// All `count` words, row-major: where they are if they are stored so, and otherwise written to `room`.
template <class = void>
[[gnu::noinline]] const float* dense_words(statement& pass, const word_reader& x, std::size_t count, float* room) {
    if (x.dense() != nullptr) return x.dense();
    const std::size_t run = round_up(frame::run_columns, x.grain());
    pass.for_each(divide_up(count, run), run, [&](std::size_t index, const workspace& work) {
        x.copy(index * run, std::min(run, count - index * run), room + index * run, work);
    });
    return room;
}

}  // namespace weft::detail::inline WEFT_ISA
WEFT_END_INTRINSICS
