// weft-cifar: calibrates CifarNet, runs it in int8, and compares it with f32. docs/calibration.md is its manual.
#include "../cli/terminal/signals.hpp"
#include "calibrate.hpp"
#include "report.hpp"

#include <weft/io/calibration_cache.hpp>
#include <weft/io/npy.hpp>

#include <CLI/CLI.hpp>
#include <chrono>

namespace cifar {
namespace {

enum exit_code { success, failed_comparison, bad_input };

struct arguments {
    std::string model, images, calibration_images, cache, output, float_output;
    observer_method method = observer_method::minmax;
    std::vector<std::pair<std::string, std::string>> exceptions;  // a tensor, and its own method
    bool channels_last = false, fake_quant = false, json = false, time = false;
    std::size_t batch = 64, calibration_batch = 1, threads = 0;
    double mse_limit = HUGE_VAL;
};

const std::map<std::string, observer_method> methods{{"minmax", observer_method::minmax},
                                                     {"moving-average", observer_method::moving_average},
                                                     {"percentile", observer_method::percentile},
                                                     {"mse", observer_method::mse},
                                                     {"entropy", observer_method::entropy}};

void tell(const std::string& line) { std::fprintf(stderr, "weft-cifar: %s\n", line.c_str()); }

/// Writes the cache. One that is there already may be someone's only copy, so it must agree, and is never replaced.
void store_cache(const std::string& path, const calibration_cache& cache) {
    if (!std::filesystem::is_regular_file(path)) return write_calibration_cache(path, cache);
    if (read_calibration_cache(path).scales != cache.scales)
        detail::fail<file_error>(path, ": holds other scales than --calibrate gives; delete it or name another cache, ",
                                 "or leave out --calibrate to use its scales");
}

/// From the images if there are any, and otherwise from the cache. A cache holds no zero points, so the run that writes
/// it uses it too, and gives what later runs will.
template <image_layout Layout>
calibrator choose_scales(cpu_executor& cpu, const checkpoint& saved, const arguments& given) {
    const shape<4> input = batch_shape(Layout, dyn);
    observer_options options{.method = given.method, .symmetric = !given.cache.empty(), .min_scale = 0x1p-12F};
    calibrator calibrated({{"input", {input.begin(), input.end()}}}, options);
    for (const auto& [tensor, method] : given.exceptions) {
        options.method = methods.at(method);
        calibrated.use_observer(tensor, options);
    }
    if (given.calibration_images.empty()) {
        calibrated.use_scales(read_calibration_cache(given.cache).scales);
        try {
            for (const std::string_view name : quantised_tensors)
                if (calibrated.has(name)) static_cast<void>(calibrated.parameters(name));
        } catch (const value_error& problem) {
            detail::fail<file_error>(given.cache, ": ", problem.what());
        }
        return calibrated;
    }
    const image_file images(given.calibration_images);
    if (given.fake_quant)
        calibrate_fake_quantized<Layout>(cpu, saved, images, given.calibration_batch, calibrated);
    else
        calibrate<Layout>(cpu, float_net(saved), images, given.calibration_batch, calibrated);
    if (!given.cache.empty()) {
        const bool by_extremes =
            given.method == observer_method::minmax || given.method == observer_method::moving_average;
        const calibration_cache cache{.algorithm = by_extremes ? "MinMaxCalibration" : "EntropyCalibration2",
                                      .scales = calibrated.scales()};
        store_cache(given.cache, cache);
        calibrated.use_scales(cache.scales);
    }
    return calibrated;
}

/// The median time of each piece of work, taking turns so that a noisy machine treats them alike.
std::array<double, 2> median_seconds(const std::array<std::function<void()>, 2>& pieces) {
    using clock = std::chrono::steady_clock;
    std::array<std::vector<double>, 2> times;
    for (int turn = 0; turn < 10; ++turn) {
        for (std::size_t i = 0; i < pieces.size(); ++i) {
            for (auto now = clock::now(), end = now + std::chrono::milliseconds(20); now < end;) {
                const auto start = now;
                pieces[i]();
                now = clock::now();
                times[i].push_back(std::chrono::duration<double>(now - start).count());
            }
        }
    }
    for (std::vector<double>& each : times) std::sort(each.begin(), each.end());
    return {times[0][times[0].size() / 2], times[1][times[1].size() / 2]};
}

/// A .npy file of probabilities, or nothing if there is no path.
class probability_file {
public:
    probability_file(const std::string& path, std::size_t images) {
        if (!path.empty()) file_.emplace(path, "f32", std::vector{images, classes});
    }
    void write(const scores& batch) {
        if (file_) file_->write(std::as_bytes(std::span(batch.data(), batch.size())));
    }
    void finish() {
        if (file_) file_->finish();
    }

private:
    std::optional<npy_writer> file_;
};

template <image_layout Layout>
report compare(const arguments& given) {
    cpu_executor cpu({.threads = given.threads});
    const checkpoint saved(given.model);
    const image_file images(given.images);
    probability_file int8_file(given.output, images.size()), float_file(given.float_output, images.size());
    const calibrator calibrated = choose_scales<Layout>(cpu, saved, given);
    const float_net floats(saved);
    const int8_net<Layout> integers(saved, calibrated);

    report found;
    for (const std::string_view name : quantised_tensors)
        if (calibrated.has(name)) found.tensors.push_back({name, calibrated.parameters(name)});
    const auto measure = [&](std::string_view name, const auto& values) {
        for (tensor_run& run : found.tensors)
            if (run.name == name) run.rounding.add({values.data(), values.size()});
    };
    const auto measure_output = [&](const conv2d_call& call) {
        measure(std::string(call.name) + ".output", call.output);
    };
    maps<f32> batch;
    activations<f32> float_state;
    int8_state state;
    scores expected, actual;
    const auto run_floats = [&] { floats.forward<Layout>(cpu, batch, float_state, expected); };
    const auto run_integers = [&] { integers.forward(cpu, batch, state, actual); };
    for (std::size_t first = 0; first < images.size(); first += given.batch) {
        batch = images.batch(Layout, first, given.batch);
        measure("input", batch);
        {
            const auto watching = cpu.observe(floats, {.conv2d = measure_output});
            run_floats();
        }
        run_integers();
        float_file.write(expected);
        int8_file.write(actual);
        for (std::size_t i = 0; i < batch.extent(0); ++i) {
            found.errors.add({actual[i].data(), classes}, {expected[i].data(), classes});
            const sample_error& sample = found.errors.samples().back();
            found.int8_correct += sample.top1 == images.label(first + i) ? 1 : 0;
            found.float_correct += sample.reference_top1 == images.label(first + i) ? 1 : 0;
        }
        if (given.time && first == 0) found.seconds = median_seconds({run_floats, run_integers});
    }

    found.layers = state.trace;
    for (const auto& [name, dtype] : found.layers)
        if (dtype != dtype_name<i8> && name != "softmax")
            found.failures.push_back(detail::message(name, " ran in ", dtype));
    for (const std::string_view name : quantised_tensors)
        if (!calibrated.has(name)) found.failures.push_back(detail::message("the cache has no scale for ", name));
    for (std::string& failure : found.errors.failures(given.mse_limit)) found.failures.push_back(std::move(failure));
    float_file.finish();
    int8_file.finish();
    return found;
}

void add_options(CLI::App& app, arguments& given) {
    const CLI::Range batch_sizes(1, 4096);
    app.add_option("MODEL", given.model, "CifarNet's .pth")->required();
    app.add_option("IMAGES", given.images, "Images to classify, in CIFAR-10's binary format")->required();
    CLI::Option* images = app.add_option("--calibrate", given.calibration_images, "Images to choose the scales from");
    app.add_option_function<std::string>(
           "--observer", [&](const std::string& name) { given.method = methods.at(name); }, "By default minmax")
        ->transform(CLI::IsMember(methods, CLI::ignore_case))
        ->needs(images);
    app.add_option("--observer-for", given.exceptions, "A tensor, and another observer for it alone")
        ->allow_extra_args(false)
        ->check(CLI::IsMember(quantised_tensors).application_index(0))
        ->transform(CLI::IsMember(methods, CLI::ignore_case).application_index(1))
        ->needs(images);
    app.add_flag("--fake-quant", given.fake_quant, "Quantise while observing, as quantisation-aware training does")
        ->needs(images);
    app.add_option("--calibration-batch", given.calibration_batch,
                   "Images that an observer sees at a time; by default 1")
        ->check(batch_sizes)
        ->needs(images);
    app.add_option("--cache", given.cache,
                   "A TensorRT calibration cache: written with --calibrate, and otherwise read");
    app.add_flag("--channels-last", given.channels_last, "Hold images as [images, height, width, channels]");
    app.add_option("-o,--output", given.output, "Write the int8 network's probabilities as a .npy file");
    app.add_option("--float-output", given.float_output, "The same for the f32 network");
    app.add_option("--max-mse", given.mse_limit, "Fail if any one image's MSE is greater");
    app.add_option("--batch", given.batch, "Images to classify at a time; by default 64")->check(batch_sizes);
    app.add_option("--threads", given.threads, "By default, every usable core")->check(CLI::Range(0, 1024));
    app.add_flag("--time", given.time, "Also time the first batch in both networks");
    app.add_flag("--json", given.json, "Report as JSON, with each image's error");
}

/// Refuses an output that would replace another of the run's files, or that cannot be written.
void check_outputs(const arguments& given) {
    detail::input_set inputs;
    for (const std::string& path : {given.model, given.images, given.calibration_images}) inputs.add(path);
    const bool writes_cache = !given.calibration_images.empty() && !std::filesystem::is_regular_file(given.cache);
    inputs.refuse_as_output(given.cache);
    inputs.add(given.cache);
    inputs.refuse_as_output(given.output);
    inputs.refuse_as_output(given.float_output);
    detail::try_outputs({given.output, given.float_output, writes_cache ? given.cache : ""});
}

int run(int argc, char** argv) {
    arguments given;
    CLI::App app("Calibrates CifarNet, runs it in int8, and compares it with f32.", "weft-cifar");
    add_options(app, given);
    try {
        app.parse(argc, argv);
    } catch (const CLI::ParseError& problem) {
        return app.exit(problem) == 0 ? success : bad_input;
    }
    if (given.calibration_images.empty() && given.cache.empty())
        throw value_error("the scales need --calibrate IMAGES, or --cache with a file that exists");
    check_outputs(given);

    const report found = given.channels_last ? compare<channels_last>(given) : compare<channels_first>(given);
    (given.json ? print_json : print_text)(found);
    if (std::fflush(stdout) != 0) throw file_error("cannot write the report");
    constexpr std::size_t shown = 16;
    for (std::size_t i = 0; i < std::min(shown, found.failures.size()); ++i) tell(found.failures[i]);
    if (found.failures.size() > shown) tell(detail::message("and ", found.failures.size() - shown, " more failures"));
    return found.failures.empty() ? success : failed_comparison;
}

}  // namespace
}  // namespace cifar

int main(int argc, char** argv) {
    try {
        cli::watch_signals("weft-cifar");
        return cifar::run(argc, argv);
    } catch (const std::exception& problem) {
        cifar::tell(problem.what());
        return cifar::bad_input;
    }
}
