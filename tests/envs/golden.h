#pragma once

#include <doctest/doctest.h>

#include <fstream>
#include <iterator>
#include <sstream>
#include <string>
#include <vector>

namespace tachy::testing {

/// The rows of numbers in a file that a script in tests/golden wrote.
inline std::vector<std::vector<double>> golden_rows(const std::string& name) {
  std::ifstream file(TACHY_GOLDEN_DIR "/" + name + ".txt");
  std::vector<std::vector<double>> rows;
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with('#')) continue;
    std::istringstream numbers(line);
    rows.emplace_back(std::istream_iterator<double>(numbers), std::istream_iterator<double>());
  }
  REQUIRE_MESSAGE(!rows.empty(), "no golden rows for ", name);
  return rows;
}

}  // namespace tachy::testing
