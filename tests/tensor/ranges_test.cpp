#include <weft/tensor/adapters.hpp>
#include <weft/tensor/slicing.hpp>
#include <weft/tensor/unstack.hpp>

#include <doctest/doctest.h>
#include <support/files.hpp>
#include <support/numbers.hpp>

#include <algorithm>
#include <numeric>
#include <vector>

#if __has_include(<eigen3/Eigen/Core>)
#include <eigen3/Eigen/Core>
#endif

using namespace weft;

namespace {

using floats = std::vector<float>;

static_assert(std::ranges::contiguous_range<tensor<f32, 2, dyn>>);
static_assert(std::ranges::random_access_range<view<const i32, dyn, dyn>>);
static_assert(std::sortable<std::ranges::iterator_t<view<f32, dyn, dyn>>>);
static_assert(!std::ranges::range<tensor<q8_0, dyn>>);
static_assert(std::ranges::forward_range<decltype(unstack(std::declval<tensor<f32, 2, 3>&>()))>);

floats listed(const auto& range) { return {range.begin(), range.end()}; }

/// The members of std::mdspan<const float, extents<int, dynamic_extent, 2>, layout_stride>.
struct two_columns {
    const float* first;
    int rows, row_stride;

    static constexpr std::size_t rank() { return 2; }
    static constexpr std::size_t static_extent(std::size_t axis) { return axis == 0 ? std::dynamic_extent : 2; }
    [[nodiscard]] int extent(std::size_t axis) const { return axis == 0 ? rows : 2; }
    [[nodiscard]] int stride(std::size_t axis) const { return axis == 0 ? row_stride : 3; }
    [[nodiscard]] const float* const& data_handle() const { return first; }
};

template <class X, class View>
constexpr bool seen_as = std::same_as<decltype(view_of(std::declval<X>())), View>;

static_assert(seen_as<std::span<float>, view<f32, dyn>>);
static_assert(seen_as<const std::span<const i32, 3>&, view<const i32, 3>>);
static_assert(seen_as<const floats&, view<const f32, dyn>>);
static_assert(seen_as<std::array<i8, 4>&, view<i8, 4>>);
static_assert(seen_as<float (&)[5], view<f32, 5>>);
static_assert(seen_as<two_columns, view<const f32, dyn, 2>>);
static_assert(detail::owns_elements<floats>());

}  // namespace

TEST_CASE("iterators reach a view's elements in row-major order, from any place and in both directions") {
    floats store(200);
    std::iota(store.begin(), store.end(), 0.0F);
    for (const shape<3>& sizes : {shape<3>{2, 3, 4}, {3, 1, 2}, {1, 1, 1}, {2, 0, 4}, {4, 2, 1}}) {
        for (const shape<3>& strides : {shape<3>{12, 4, 1}, {1, 2, 6}, {40, 8, 2}, {0, 5, 0}}) {
            const view<const f32, dyn, dyn, dyn> x(store.data(), sizes, strides);
            floats right;
            for (std::size_t i = 0; i < x.size(); ++i)
                right.push_back(x(i / sizes[2] / sizes[1], i / sizes[2] % sizes[1], i % sizes[2]));
            CHECK(listed(x) == right);
            CHECK(std::equal(right.rbegin(), right.rend(), std::make_reverse_iterator(x.end()),
                             std::make_reverse_iterator(x.begin())));
            bool agree = true;
            for (std::ptrdiff_t from = 0; from <= std::ssize(right); ++from)
                for (std::ptrdiff_t to = 0; to < std::ssize(right); ++to)
                    agree = agree && (x.begin() + from)[to - from] == right.begin()[to];
            CHECK(agree);
        }
    }
    CHECK(listed(view<const f32>(&store[7])) == floats{7});
}

TEST_CASE("standard algorithms work on tensors and on views with gaps") {
    tensor<f32, 2, 3> x{{6, 5, 4}, {3, 2, 1}};
    CHECK(*std::ranges::min_element(x[0]) == 4);
    std::ranges::sort(transpose(x));
    CHECK(listed(x) == floats{1, 3, 5, 2, 4, 6});
    for (float& element : slice<1>(x, 0, 3, 2)) element = 0;
    std::sort(x.begin(), x.end());
    CHECK(listed(std::span(x)) == floats{0, 0, 0, 0, 3, 4});
}

TEST_CASE("unstack gives the views along an axis") {
    tensor<f32, dyn, dyn> x{{1, 2, 3}, {4, 5, 6}};
    for (auto row : unstack(x)) row *= row(0);
    CHECK(listed(x) == floats{1, 2, 3, 16, 20, 24});
    const auto columns = unstack<-1>(std::as_const(x));
    CHECK(std::ranges::distance(columns) == 3);
    CHECK(listed(columns[1]) == floats{2, 20});
    CHECK_THROWS_AS(static_cast<void>(columns[3]), shape_error);
    x = tensor<f32, dyn, dyn>(2, 0);
    CHECK(unstack(x)[1].empty());
    CHECK(unstack<1>(x).empty());
}

TEST_CASE("view_of shares the elements of a range, and of a type like mdspan") {
    floats store{0, 1, 2, 3, 4, 5};
    view_of(std::span(store).first(2)) += 10;
    CHECK(view_of(store).data() == store.data());
    CHECK(listed(view_of(two_columns{store.data(), 3, 1})) == floats{10, 3, 11, 4, 2, 5});
    CHECK_THROWS_WITH_AS(view_of(two_columns{&store[2], 3, -1}), doctest::Contains("a stride is -1"), shape_error);
}

TEST_CASE("view_of shares the elements of Eigen's matrices, maps and blocks, in either storage order") {
#ifdef EIGEN_WORLD_VERSION
    using by_rows = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
    static_assert(seen_as<const Eigen::Matrix<float, 2, 3>&, view<const f32, 2, 3>>);
    static_assert(seen_as<Eigen::Map<const Eigen::Vector3f>, view<const f32, 3>>);
    static_assert(detail::owns_elements<Eigen::Vector3f>());
    floats store{0, 1, 2, 3, 4, 5};
    Eigen::Map<Eigen::MatrixXf> map(store.data(), 2, 3);
    CHECK(listed(view_of(map)) == floats{0, 2, 4, 1, 3, 5});
    CHECK(listed(view_of(map.transpose())) == store);
    CHECK(listed(view_of(map.row(1))) == floats{1, 3, 5});
    CHECK(listed(view_of(Eigen::Map<const by_rows>(store.data(), 2, 3).rightCols(2))) == floats{1, 2, 4, 5});

    Eigen::MatrixXf owner = map;
    view_of(owner.block(0, 1, 2, 2)) += 10;
    CHECK(owner(1, 2) == 15);
    CHECK(owner(1, 0) == 1);
    CHECK_THROWS_AS(
        view_of(Eigen::Map<Eigen::VectorXf, 0, Eigen::InnerStride<>>(&store[5], 6, Eigen::InnerStride<>(-1))),
        shape_error);
#else
    test::skip("needs Eigen's headers");
#endif
}
