#include <fmt/ranges.h>

#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/names.h>
#include <tachy/vision/models/models.h>

namespace tachy::vision::detail {

const std::vector<ModelFamily>& families() {
  static const std::vector<ModelFamily> kFamilies{wide_resnet_family(), mlp_family()};
  return kFamilies;
}

const ModelFamily& family_of(const std::string& name) {
  std::vector<std::string> patterns;
  std::vector<std::string> examples;
  for (const ModelFamily& family : families()) {
    if (family.has_name(name)) return family;
    patterns.push_back(family.pattern);
    examples.insert(examples.end(), family.examples.begin(), family.examples.end());
  }
  tachy::detail::refuse("unknown model '{}'{} (known: {})", name, tachy::detail::suggestion(name, examples),
                        fmt::join(patterns, ", "));
}

}  // namespace tachy::vision::detail
