#pragma once

#include <tachy/rl/policies/backbone.h>

namespace tachy::rl::detail {

/// The built-in encoder that `options` name: a conv net for each image, whose features are concatenated with
/// the other leaves. There is none for "mlp", or for "auto" without an image.
std::optional<Encoder> image_encoder(const Space& observations, const BackboneOptions& options,
                                     const Rng& rng);

}  // namespace tachy::rl::detail
