// CIFAR-10's binary format: each record is a label, then red, green and blue planes of 32 rows of 32 bytes.
#pragma once

#include <weft/expr/image.hpp>
#include <weft/io/files/input_file.hpp>

namespace cifar {

using namespace weft;

inline constexpr std::size_t classes = 10, side = 32, colours = 3;

/// Images or feature maps, in either layout.
template <class T>
using maps = tensor<T, dyn, dyn, dyn, dyn>;

inline shape<4> batch_shape(image_layout layout, std::size_t count) {
    return layout == channels_first ? shape<4>{count, colours, side, side} : shape<4>{count, side, side, colours};
}

class image_file {
public:
    /// Throws file_error unless the file is one or more whole records.
    explicit image_file(const std::string& path) : file_(path) {
        const std::size_t bytes = file_.mapping.bytes().size();
        if (bytes == 0 || bytes % record_bytes != 0)
            file_.refuse("its size is ", bytes, " bytes, but a CIFAR-10 file is one or more records of ", record_bytes);
        for (std::size_t i = 0; i < size(); ++i)
            if (label(i) >= classes)
                file_.refuse("the label of image ", i, " is ", label(i), ", but CIFAR-10's run from 0 to 9");
    }

    [[nodiscard]] std::size_t size() const { return file_.mapping.bytes().size() / record_bytes; }
    [[nodiscard]] std::size_t label(std::size_t image) const { return record(image)[0]; }

    /// Up to `most` images from `first` on, with values from -1 to 1.
    [[nodiscard]] maps<f32> batch(image_layout layout, std::size_t first, std::size_t most) const {
        maps<f32> images(batch_shape(layout, std::min(most, size() - first)));
        float* out = images.data();
        for (std::size_t image = 0; image < images.extent(0); ++image) {
            const std::uint8_t* planes = record(first + image) + 1;
            for (std::size_t i = 0; i < colours * plane; ++i) {
                const std::uint8_t byte = planes[layout == channels_first ? i : i % colours * plane + i / colours];
                *out++ = (static_cast<float>(byte) / 255 - 0.5F) / 0.5F;
            }
        }
        return images;
    }

private:
    static constexpr std::size_t plane = side * side, record_bytes = 1 + colours * plane;

    [[nodiscard]] const std::uint8_t* record(std::size_t image) const {
        return reinterpret_cast<const std::uint8_t*>(file_.mapping.bytes().data()) + image * record_bytes;
    }

    detail::input_file file_;
};

}  // namespace cifar
