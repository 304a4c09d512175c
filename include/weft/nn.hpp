// All that a family is written with: the layers, the frames and the tables of settings. It needs no executor.
#pragma once

#include <weft/nn/decoder.hpp>
#include <weft/nn/encoder.hpp>
#include <weft/nn/family/hybrid_table.hpp>
#include <weft/nn/family/layer_kinds.hpp>
#include <weft/nn/family/transformer_table.hpp>
#include <weft/nn/layers/attention.hpp>
#include <weft/nn/layers/attention/latent.hpp>
#include <weft/nn/layers/experts.hpp>
#include <weft/nn/layers/feed_forward.hpp>
#include <weft/nn/layers/mixers/causal_conv.hpp>
#include <weft/nn/layers/mixers/delta_net.hpp>
#include <weft/nn/layers/mixers/mamba2.hpp>
#include <weft/nn/layers/mixers/short_conv.hpp>
#include <weft/nn/layers/per_layer_embeddings.hpp>
