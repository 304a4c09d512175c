// A device that can hold and run what `open_model` reads, seen from code that is not compiled for it.
#pragma once

#include <weft/llm/runtime/device_model.hpp>
#include <weft/nn/family/family.hpp>
#include <weft/nn/family/members.hpp>

#include <functional>
#include <typeinfo>

namespace weft {
namespace detail {

/// A model on its way to a device. It is a model of the CPU's type that is never run: its vectors are on the host, and
/// its weights are already on the device.
struct staged_model {
    const std::type_info& family;
    const void* settings;  // the family's
    rank_place place;
    const member_list& members;
};

struct accelerator_access;

}  // namespace detail

/// What `cuda_accelerator()` gives, and `open_model` takes.
class accelerator {
public:
    virtual ~accelerator() = default;

    /// The device's own name, for reports.
    [[nodiscard]] virtual std::string name() const = 0;

private:
    friend detail::accelerator_access;

    /// Weights from fill(row, bytes), which writes one row's stored columns and is called from several threads.
    [[nodiscard]] virtual detail::weight_storage pack(
        std::string_view dtype, std::size_t rows, std::size_t columns,
        std::shared_ptr<const detail::column_order> order,
        const std::function<void(std::size_t, std::span<std::byte>)>& fill, std::size_t threads) const = 0;

    [[nodiscard]] virtual std::unique_ptr<detail::device_model> adopt(const detail::staged_model& model) const = 0;
};

/// The calls that only the loader makes.
struct detail::accelerator_access {
    static auto packer(const accelerator& device) { return std::bind_front(&accelerator::pack, &device); }
    static auto adopt(const accelerator& device, const staged_model& model) { return device.adopt(model); }
};

}  // namespace weft
