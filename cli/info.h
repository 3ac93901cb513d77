#pragma once

#include <string>

namespace tachy::cli {

/// What this build holds and what the machine offers, as lines of text or as one JSON object.
std::string info(bool as_json);

}  // namespace tachy::cli
