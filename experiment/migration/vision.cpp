#include <tachy/experiment/migration/migration.h>

namespace tachy::experiment::detail {

void migrate_vision(TensorFile& /*file*/) {}

void migrate_vision(Settings& options) {
  if (options.contains("data"))
    options.insert({{"background", "none"}, {"orientation", "exif"}, {"flip", "horizontal"}});
}

}  // namespace tachy::experiment::detail
