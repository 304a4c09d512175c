// Observers, the calibrator, its cache, and the comparison of classifiers. test_observers.py holds them to PyTorch.
#include <weft/io/calibration_cache.hpp>
#include <weft/quant/calibrator.hpp>
#include <weft/quant/classifier_meter.hpp>
#include <weft/quant/rounding_meter.hpp>

#include <support/files.hpp>
#include <support/numbers.hpp>

#include <doctest/doctest.h>
#include <numeric>

using namespace weft;

namespace {

struct small_net {
    tensor<f32, dyn, dyn, dyn, dyn> filters = test::normal(1, 4, 2, 3, 3);
    conv_weights<f32> mixer{test::normal(2, 4, 4, 1, 1), {}};
    weights<f32, dyn, dyn> head{test::normal(3, 5, 16)};

    void visit(auto&& f) {
        f("stem.weight", filters, split::none);
        f("mixer", mixer, split::none);
        f("head.weight", head, split::none);
    }
    tensor<f32, dyn, dyn> forward(cpu_executor& cpu, const view<const f32, dyn, 2, 6, 6>& x,
                                  const view<const f32, dyn, 1>& gain) const {
        const auto maps = eval(cpu, conv2d(max_pool2d(conv2d(x, filters)), mixer));
        return eval(cpu, linear(reshape(maps, x.extent(0), 16), head) * gain);
    }
};

value_range extremes(std::span<const float> values) { return {std::ranges::min(values), std::ranges::max(values)}; }

}  // namespace

TEST_CASE("a histogram keeps every count in bounded memory, however its values grow") {
    histogram h;
    h.add(std::array{0.0F, -0.0F});
    h.add(std::array{2048.0F, -1.5F});
    CHECK((h.counts().size() == 2048 && h.counts()[0] == 2 && h.counts()[1] == 1 && h.counts()[2047] == 1));
    h.add(std::array{2999.5F});
    CHECK((h.counts().size() == 3000 && h.bin_width() == 1));
    h.add(std::array{-20001.0F});
    CHECK((h.bin_width() == 4 && h.counts()[0] == 3 && h.counts()[511] == 1 && h.counts()[749] == 1));
    h.add(std::array{3e38F});
    CHECK_THROWS_AS(h.add(std::array{1.0F, test::infinity}), value_error);
    CHECK(h.counts().size() <= histogram::max_bins);
    CHECK(std::accumulate(h.counts().begin(), h.counts().end(), std::uint64_t{0}) == 7);
}

TEST_CASE("every observer is sound with no data, zeros, huge values and a refused batch") {
    using enum observer_method;
    for (const observer_method method : {minmax, moving_average, percentile, mse, entropy}) {
        observer seen({.method = method});
        seen.observe(std::span<const float>());
        CHECK(seen.parameters() == quantization{1, 0});
        seen.observe(std::array{0.0F, 0.0F});
        CHECK_THROWS_AS(seen.observe(std::array{5.0F, test::not_a_number}), value_error);
        CHECK(seen.parameters() == quantization{0x1p-23F, -128});
        seen.observe(std::array{-3e38F, 3e38F});
        CHECK(std::isnormal(seen.parameters().scale));

        // A channel of a strided view is observed as it would be alone.
        const auto x = test::normal(4, 3, 900);
        observer by_channel({.method = method, .axis = -1}), alone({.method = method});
        by_channel.observe(transpose(x));
        alone.observe(x[2]);
        CHECK(by_channel.parameters(2) == alone.parameters());
        CHECK_THROWS_AS(by_channel.observe(x), shape_error);
    }
    CHECK_THROWS_AS(observer({.percentile = 101}), value_error);
    CHECK_THROWS_AS(observer({.codes = {5, 9}}), value_error);
}

TEST_CASE("affine histogram observers clip outliers, and spend all their codes on values of one sign") {
    std::vector<float> values(200000);
    test::fill_normal(values, 5);
    for (float& value : values) value = std::abs(value);
    values[0] = 30;
    for (const observer_method method : {observer_method::percentile, observer_method::entropy}) {
        observer seen({.method = method});
        seen.observe(values);
        CHECK((seen.range().max > 2 && seen.range().max < 4));
        CHECK(seen.parameters() == quantization{seen.range().max / 255, -128});
    }
}

TEST_CASE("a calibrator watches a user's model through every batch, and changes nothing") {
    cpu_executor cpu({.threads = 2});
    const small_net net;
    auto images = test::normal(6, 7, 2, 6, 6);
    images(6, 1, 2, 3) = 40;  // only the last, short batch has it
    const auto gains = test::normal(7, 7, 1);
    calibrator calibrated({{"image", {dyn, 2, 6, 6}}, {"gain", {dyn, 1}}});
    tensor<f32, dyn, dyn> y;
    const auto add = [&](const calibration_batch& batch) {
        calibrated.add(cpu, net, batch, [&](const calibration_batch& in) {
            y = net.forward(cpu, in["image"].as<f32, dyn, 2, 6, 6>(), in["gain"].as<f32, dyn, 1>());
        });
    };
    add({{"image", slice(images, 0, 5)}, {"gain", slice(gains, 0, 5)}});
    add({{"image", slice(images, 0, 0)}, {"gain", slice(gains, 0, 0)}});
    add({{"gain", slice(gains, 5, 7)}, {"image", slice(images, 5, 7)}});
    CHECK(test::same_bits(y, net.forward(cpu, slice(images, 5, 7), slice(gains, 5, 7))));
    CHECK(calibrated.names() == std::vector<std::string>{"image", "gain", "stem.input", "stem.output", "mixer.input",
                                                         "mixer.output", "head.input", "head.output"});
    const auto unpooled = eval(conv2d(images, net.filters));
    CHECK(calibrated.at("stem.output").range() == extremes({unpooled.data(), unpooled.size()}));
    CHECK(calibrated.scales()[0].second == 40.0F / 127);

    const auto scales = calibrated.scales();
    CHECK_THROWS_WITH_AS(add({{"imgae", images}, {"gain", gains}}),
                         "calibration batch 3: input imgae is not one of the model's, which are: image, gain",
                         value_error);
    CHECK_THROWS_WITH_AS(add({{"image", images}}), "calibration batch 3: input gain is missing", value_error);
    CHECK_THROWS_WITH_AS(add({{"gain", gains}, {"gain", gains}}), "calibration batch 3: input gain is given twice",
                         value_error);
    CHECK_THROWS_WITH_AS(add({{"image", gains}, {"gain", gains}}),
                         "calibration batch 3: input image is [7, 1], but the model takes [any, 2, 6, 6]", shape_error);
    images(0, 0, 0, 2) = test::not_a_number;
    CHECK_THROWS_WITH_AS(add({{"gain", gains}, {"image", images}}),
                         "calibration batch 3: input image holds NaN at element 2", value_error);
    std::fill_n(images.data(), images.size(), 3e38F);
    CHECK_THROWS_WITH_AS(add({{"gain", gains}, {"image", images}}),
                         doctest::Contains("calibration batch 3: tensor stem.output: "), value_error);
    CHECK((calibrated.batches() == 2 && calibrated.scales() == scales));

    calibrator cached({});
    cached.use_scales(scales);
    CHECK((cached.scales() == scales && cached.parameters("image") == quantization{40.0F / 127, 0}));
    CHECK_THROWS_AS(static_cast<void>(cached.parameters("tail.output")), value_error);
}

TEST_CASE("a dead ReLU gets a positive scale, gives zeros, and is reported") {
    const tensor<f32, dyn> dead = relu(-abs(test::normal(1, 100)));
    for (const observer_method method : {observer_method::minmax, observer_method::mse, observer_method::entropy}) {
        calibrator calibrated({}, {.method = method});
        calibrated.observe("relu", dead);
        const quantization q = calibrated.parameters("relu");
        CHECK((std::isnormal(q.scale) && q.scale > 0));
        CHECK(test::values(fake_quantize(dead, q)) == std::vector<double>(100));
        rounding_meter meter(q);
        meter.add({dead.data(), dead.size()});
        CHECK((meter.metrics().always_zero && meter.metrics().values == 100 && meter.metrics().relative_error == 0));
    }
}

TEST_CASE("clipping rare peaks shows in the report, and one tensor can be given another observer") {
    std::vector<float> peaked(100000);
    test::fill_normal(peaked, 1, 0.002F);
    for (std::size_t i = 0; i < 100; ++i) peaked[1000 * i] = 1;
    calibrator calibrated({}, {.method = observer_method::percentile, .percentile = 99.8});
    calibrated.use_observer("kept", {.method = observer_method::minmax});
    const auto lost = [&](std::string_view name) {
        calibrated.observe(name, std::span<const float>(peaked));
        rounding_meter meter(calibrated.parameters(name));
        meter.add(peaked);
        return meter.metrics();
    };
    const rounding_metrics clipped = lost("clipped"), kept = lost("kept");
    CHECK((clipped.clipped_share >= 0.001 && clipped.relative_error > 0.95 && !clipped.always_zero));
    CHECK((kept.clipped_share == 0 && kept.relative_error < 0.05));
    CHECK_THROWS_AS(calibrated.use_observer("clipped", {}), value_error);

    rounding_meter known({1, 0});
    known.add(std::array{127.25F, -131.0F});
    CHECK(known.metrics().clipped_share == 0.5);
    CHECK(known.metrics().relative_error == doctest::Approx(std::hypot(0.25, 3) / std::hypot(127.25, 131)));
    CHECK_THROWS_AS(rounding_meter({0, 0}), value_error);
}

TEST_CASE("real TensorRT caches are written back byte for byte") {
    const test::temp_dir folder;
    for (const std::string name : {"ssd-trt7000-entropy2", "yolov5-trt8600-entropy2", "rnnt-trt7200-minmax"}) {
        const auto path = test::shared_file("data/calibration/" + name + ".cache");
        if (!path) return;
        const calibration_cache cache = read_calibration_cache(*path);
        calibrator through({});
        through.use_scales(cache.scales);
        write_calibration_cache(folder / "copy", {cache.version, cache.algorithm, through.scales()});
        CHECK(test::read_bytes(folder / "copy") == test::read_bytes(*path));
        if (name.starts_with("rnnt")) CHECK(through.parameters("one_constant").scale == 1.0F / 127);
    }
}

TEST_CASE("a cache is read as editors save it, and a damaged one is refused by line") {
    const test::temp_dir folder;
    const auto read = [&](std::string_view text) { return read_calibration_cache(folder.write("c", text)); };
    const calibration_cache cache = read("\xef\xbb\xbfTRT-8XXX-MinMaxCalibration\r\na: b:0: 3F800000 \r\n\r\nz: 0");
    CHECK(cache == calibration_cache{"8XXX", "MinMaxCalibration", {{"a: b:0", 1.0F}, {"z", 0.0F}}});
    for (const char* header : {"", "TRT-8600", "TRT--Entropy", "a: 3f800000"})
        CHECK_THROWS_WITH_AS(read(header), doctest::Contains("line 1: the header"), file_error);
    for (const char* line : {"b 3f800000\n", "b: 3f8000000\n", "b: 1.5\n", "b: \n", "a: 3f800000\n", "b: 3f80"})
        CHECK_THROWS_WITH_AS(read(std::string("TRT-1-X\na: 1\n") + line), doctest::Contains("c: line 3: "), file_error);
    CHECK_THROWS_AS(write_calibration_cache(folder / "out", {.scales = {{"a: 1\nb", 1.0F}}}), value_error);
    CHECK(!std::filesystem::exists(folder / "out"));
}

TEST_CASE("classifiers fail on any one sample's MSE, a NaN or a reference of zeros, but not on top-1") {
    classifier_meter meter;
    CHECK_THROWS_AS(static_cast<void>(meter.failures()), value_error);
    meter.add(std::array{0.5F, 0.5F}, std::array{0.25F, 0.75F});
    meter.add(std::array{0.0F, 1.0F}, std::array{0.0F, 1.0F});
    const classifier_metrics all = meter.metrics();
    CHECK((all.mean_mse == 0.03125 && all.max_error == 0.25 && all.top1_agreement == 0.5 && all.worst == 0));
    CHECK(meter.failures(0.0625).empty());
    CHECK(meter.failures(0.05) == std::vector<std::string>{"sample 0 has an MSE of 0.0625, beyond the limit of 0.05"});
    meter.add(std::array{1.0F, test::not_a_number}, std::array{1.0F, 0.0F});
    meter.add(std::array{0.0F, 0.0F}, std::array{0.0F, 0.0F});
    CHECK((meter.failures().size() == 2 && meter.metrics().worst == 2 && !meter.samples()[2].agrees()));
    CHECK_THROWS_AS(meter.add(std::array{1.0F}, std::array{1.0F, 2.0F}), shape_error);
}
