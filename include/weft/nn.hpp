// All that a family is written with: the layers, the frames and the tables of settings. It needs no executor.
#pragma once

#include <weft/nn/decoder.hpp>
#include <weft/nn/encoder.hpp>
#include <weft/nn/family/transformer_table.hpp>
#include <weft/nn/layers/attention.hpp>
#include <weft/nn/layers/experts.hpp>
#include <weft/nn/layers/feed_forward.hpp>
