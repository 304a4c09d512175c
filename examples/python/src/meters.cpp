// weft.ErrorMeter, weft.ClassifierMeter and weft.RoundingMeter.
#include "bindings.hpp"
#include "interop.hpp"

#include <weft/quant/classifier_meter.hpp>
#include <weft/quant/error_limits.hpp>
#include <weft/quant/rounding_meter.hpp>

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

namespace py::meters {
namespace {

using namespace nb::literals;
using limit = std::optional<double>;

template <class Meter>
struct guarded {
    Meter inner;
    usage use{.object = "meter"};
};
using error_meter = guarded<weft::error_meter>;
using classifier_meter = guarded<weft::classifier_meter>;
using rounding_meter = guarded<weft::rounding_meter>;

/// Outputs and their reference, as [rows, width] or as one row.
class row_pairs {
public:
    row_pairs(nb::handle actual, nb::handle reference)
        : actual_(required_array(actual, "add: actual")), reference_(required_array(reference, "add: the reference")) {
        if (actual_.shape != reference_.shape || actual_.rank() < 1 || actual_.rank() > 2 ||
            actual_.shape.from_back(0) == 0)
            fail<weft::shape_error>("add: actual is ", actual_.shape, " and the reference is ", reference_.shape,
                                    ", but both must be the same [rows, width] or [width], and no row empty");
    }

    [[nodiscard]] std::size_t rows() const { return actual_.shape.from_back(1); }

    /// Calls add(meter, row, actual, reference) for each row, on a copy that replaces the meter if nothing throws.
    template <class Meter, class Add>
    void add_to(guarded<Meter>& meter, const Add& add) const {
        const claim mine(meter.use);
        without_gil released;
        Meter changed = meter.inner;
        for (std::size_t row = 0; row < rows(); ++row) {
            released.check_signals();
            const array actual = actual_.padded(2)[row].dense(element::f32);
            const array reference = reference_.padded(2)[row].dense(element::f32);
            add(changed, row, actual.values<const float>(), reference.values<const float>());
        }
        meter.inner = std::move(changed);
    }

private:
    array actual_, reference_;
};

void add_logits(error_meter& self, nb::handle actual, nb::handle reference, nb::handle next_tokens) {
    const row_pairs pairs(actual, reference);
    const array next = next_tokens.is_none() ? array() : integer_array(next_tokens, "add: next_tokens");
    if (next.rank() > 1 || next.size() > pairs.rows())
        fail<weft::shape_error>("add: next_tokens is ", next.shape, ", but there are only ", pairs.rows(), " rows");
    const std::span ids = next.values<const weft::i32>();
    pairs.add_to(self, [&](weft::error_meter& meter, std::size_t row, auto got, auto wanted) {
        meter.add(got, wanted, row < ids.size() ? std::optional(ids[row]) : std::nullopt);
    });
}

void add_samples(classifier_meter& self, nb::handle actual, nb::handle reference) {
    row_pairs(actual, reference)
        .add_to(self, [](weft::classifier_meter& meter, std::size_t /*row*/, auto got, auto wanted) {
            meter.add(got, wanted);
        });
}

template <class Meter>
auto metrics(guarded<Meter>& self) {
    const claim mine(self.use);
    return self.inner.metrics();
}

/// A read-only record, which prints its fields.
template <class Record>
class record {
public:
    record(nb::module_& module, const char* name) : type(module, name) {
        type.attr("__match_args__") = nb::tuple();
        type.def("__repr__", [name](nb::pointer_and_handle<Record> self) {
            std::string text;
            for (const nb::handle field : self.h.attr("__match_args__"))
                text += message(text.empty() ? "" : ", ", nb::str(field).c_str(), "=",
                                nb::repr(self.h.attr(field)).c_str());
            return message(name, "(", text, ")");
        });
    }

    template <class Field>
    record& field(const char* name, Field Record::*member) {
        type.def_ro(name, member);
        type.attr("__match_args__") = type.attr("__match_args__") + nb::make_tuple(name);
        return *this;
    }

    nb::class_<Record> type;
};

void bind_error_meter(nb::module_& module) {
    using result = weft::error_metrics;
    const auto exceeded = [](const result& self, limit max_error, limit mean_abs_error, limit mean_error, limit mse,
                             limit kl) {
        return weft::exceeded_limits(self, {max_error, mean_abs_error, mean_error, mse, kl});
    };
    record<result>(module, "ErrorMetrics")
        .field("rows", &result::rows)
        .field("max_error", &result::max_error)
        .field("mean_abs_error", &result::mean_abs_error)
        .field("mean_error", &result::mean_error)
        .field("mse", &result::mse)
        .field("kl", &result::kl)
        .field("top1_agreement", &result::top1_agreement)
        .field("perplexity", &result::perplexity)
        .field("reference_perplexity", &result::reference_perplexity)
        .type.def("exceeded", exceeded, nb::kw_only(), "max_error"_a = nb::none(), "mean_abs_error"_a = nb::none(),
                  "mean_error"_a = nb::none(), "mse"_a = nb::none(), "kl"_a = nb::none(),
                  "A sentence for each limit that is exceeded, and for a NaN. An empty list means a pass.");
    nb::class_<error_meter>(module, "ErrorMeter", "Measures how far logits are from a reference's, in constant memory.")
        .def(nb::init<>())
        .def("add", add_logits, "actual"_a, "reference"_a, "next_tokens"_a = nb::none(),
             "Adds rows of logits. next_tokens has the token that followed each of the first rows, for perplexities.")
        .def("metrics", metrics<weft::error_meter>);
}

void bind_classifier_meter(nb::module_& module) {
    using sample = weft::sample_error;
    using result = weft::classifier_metrics;
    record<sample>(module, "SampleError")
        .field("mse", &sample::mse)
        .field("max_error", &sample::max_error)
        .field("top1", &sample::top1)
        .field("reference_top1", &sample::reference_top1);
    record<result>(module, "ClassifierMetrics")
        .field("samples", &result::samples)
        .field("mean_mse", &result::mean_mse)
        .field("max_error", &result::max_error)
        .field("top1_agreement", &result::top1_agreement)
        .field("worst", &result::worst);
    const auto samples = [](classifier_meter& self) {
        const claim mine(self.use);
        return std::vector(self.inner.samples().begin(), self.inner.samples().end());
    };
    const auto failures = [](classifier_meter& self, limit mse) {
        const claim mine(self.use);
        return self.inner.failures(mse.value_or(HUGE_VAL));
    };
    nb::class_<classifier_meter>(module, "ClassifierMeter", "Compares a classifier's outputs with a reference's.")
        .def(nb::init<>())
        .def("add", add_samples, "actual"_a, "reference"_a, "Adds one sample, or a row for each of several.")
        .def("metrics", metrics<weft::classifier_meter>)
        .def("samples", samples)
        .def("failures", failures, "mse"_a = nb::none(),
             "A sentence for each sample that is over the limit or not finite, or whose reference is all zeros.");
}

void bind_rounding_meter(nb::module_& module) {
    using result = weft::rounding_metrics;
    record<result>(module, "RoundingMetrics")
        .field("values", &result::values)
        .field("clipped_share", &result::clipped_share)
        .field("relative_error", &result::relative_error)
        .field("always_zero", &result::always_zero);
    const auto construct = [](rounding_meter* self, float scale, int zero_point, std::pair<int, int> codes) {
        new (self) rounding_meter{weft::rounding_meter({scale, zero_point}, {codes.first, codes.second})};
    };
    const auto add = [](rounding_meter& self, nb::handle values) {
        const array given = required_array(values, "add: the values");
        const claim mine(self.use);
        const without_gil released;
        self.inner.add(given.dense(element::f32).values<const float>());
    };
    nb::class_<rounding_meter>(module, "RoundingMeter", "Measures what one tensor loses to its quantization.")
        .def("__init__", construct, "scale"_a, "zero_point"_a = 0, "codes"_a = std::pair(-128, 127))
        .def("add", add, "values"_a)
        .def("metrics", metrics<weft::rounding_meter>);
}

}  // namespace

void bind(nb::module_& module) {
    bind_error_meter(module);
    bind_classifier_meter(module);
    bind_rounding_meter(module);
}

}  // namespace py::meters
