#include <atomic>
#include <cmath>
#include <thread>

#include <tachy/core/detail/mapped_file.h>
#include <tachy/core/random_stream.h>
#include <tachy/core/safetensors.h>

#include "support/files.h"
#include "support/tensors.h"

namespace tachy::testing {
namespace {

TensorFile sample_file() {
  TensorFile file{
      {{"empty", zeros({0, 3})}, {"a \"view\"", transpose(Rng(0).normal({2, 3}))}, {"scalar", ones({})}},
      {{"note", "naïve\n"}}};
  for (const DType dtype : {DType::boolean, DType::uint8, DType::int64, DType::bfloat16, DType::float64}) {
    file.tensors[std::string(to_string(dtype))] = arange(5, dtype);
  }
  return file;
}

TEST_CASE("a file comes back as it was saved") {
  const Scratch folder;
  save_safetensors(folder / "f", sample_file());
  const TensorFile loaded = load_safetensors(folder / "f");
  CHECK(identical(loaded.tensors, sample_file().tensors));
  CHECK(loaded.metadata == sample_file().metadata);
}

TEST_CASE("a file from PyTorch opens, with narrow types widened") {
  const TensorFile file = load_safetensors(golden("types.safetensors"));
  for (const char* name : {"float16", "bfloat16", "float32", "float64"}) {
    check_close(file.tensors.at(name), {-1.5, 0x1p-20, 1024, INFINITY}, 0);
  }
  for (const char* name : {"int8", "int16", "int32", "int64"})
    check_close(file.tensors.at(name), {-128, 0, 127}, 0);
  check_close(file.tensors.at("bool"), {1, 0, 1}, 0);
}

TEST_CASE("a file that is cut anywhere is refused, and no damage crashes the reader") {
  const Scratch folder;
  save_safetensors(folder / "good", sample_file());
  const std::string bytes = contents_of(folder / "good");
  RandomStream random(0);
  for (size_t i = 0; i < bytes.size(); ++i) {
    write_file(folder / "bad", bytes.substr(0, i));
    CHECK_THROWS_AS(load_safetensors(folder / "bad"), InputError);
    std::string damaged = bytes;
    damaged[i] = "0-9e\"{[,\xff"[random.integer(9)];
    write_file(folder / "bad", damaged);
    const std::string error = error_of([&] { load_safetensors(folder / "bad"); });
    CHECK((error.starts_with("cannot load") || error == "(nothing was thrown)"));
  }
}

TEST_CASE("what is not a safetensors file is named as such") {
  const Scratch folder;
  write_file(folder / "model.pt", "PK\x03\x04 a zip archive, as torch.save writes");
  CHECK_ERROR(load_safetensors(folder / "model.pt"), "model.pt: it is not a safetensors file");
  CHECK_ERROR(load_safetensors(folder / "none"), "No such file");
  CHECK_ERROR(load_safetensors(folder.path()), "it is a folder");
}

TEST_CASE("a full disk leaves the old file, and nothing else") {
  const Scratch folder;
  save_safetensors(folder / "f", sample_file());
  {
    const FileSizeLimit limit(40);
    CHECK_ERROR(save_safetensors(folder / "f", {{{"new", ones({9})}}}), "File too large");
  }
  CHECK(identical(load_safetensors(folder / "f").tensors, sample_file().tensors));
  CHECK(std::distance(std::filesystem::directory_iterator(folder.path()), {}) == 1);
}

TEST_CASE("of several writers to one path, one wins whole and none fails") {
  const Scratch folder;
  std::atomic<int> faults = 0;
  std::vector<std::thread> writers;
  for (const int size : {1000, 20'000, 300'000}) {
    writers.emplace_back([&, file = TensorFile{{{"x", full({size}, size)}}}] {
      for (int i = 0; i < 30; ++i) {
        try {
          save_safetensors(folder / "f", file);
          const std::vector<float> values = load_safetensors(folder / "f").tensors.at("x").to_vector<float>();
          faults +=
              std::ranges::count(values, static_cast<float>(values.size())) == std::ssize(values) ? 0 : 1;
        } catch (const Error&) {
          ++faults;
        }
      }
    });
  }
  for (std::thread& writer : writers) writer.join();
  CHECK(faults == 0);
  CHECK(std::distance(std::filesystem::directory_iterator(folder.path()), {}) == 1);
}

TEST_CASE("a save makes its folder, keeps a private file private, and expands ~") {
  namespace fs = std::filesystem;
  const Scratch folder;
  const std::string home = std::getenv("HOME") != nullptr ? std::getenv("HOME") : "";
  setenv("HOME", folder.path().c_str(), 1);
  save_safetensors("~/a/b/f", sample_file());
  CHECK(identical(load_safetensors("~/a/b/f").tensors, sample_file().tensors));
  setenv("HOME", home.c_str(), 1);
  fs::permissions(folder / "a/b/f", fs::perms::owner_read | fs::perms::owner_write);
  save_safetensors(folder / "a/b/f", sample_file());
  CHECK(fs::status(folder / "a/b/f").permissions() == (fs::perms::owner_read | fs::perms::owner_write));
  CHECK_ERROR(save_safetensors(folder / "a", sample_file()), "it is a folder");
}

TEST_CASE("a mapped tensor is copied whole, reads the same again, and keeps what is written to it") {
  const Scratch folder;
  const Tensor values = reshape(arange(int64_t{3} * 777'777, DType::float32), {3, -1});
  save_safetensors(folder / "f", {{{"a", ones({3})}, {"x", values}}});
  const Tensor mapped = detail::map_safetensors(folder / "f").tensors.at("x");
  REQUIRE(detail::is_mapped(mapped));
  const Tensor copy = zeros(values.shape());
  for (int i = 0; i < 2; ++i) {
    assign_all({{"x", copy}}, {{"x", mapped}});
    CHECK(identical(copy, values));
  }
  mapped.assign(7);
  for (int i = 0; i < 2; ++i) assign_all({{"x", copy}}, {{"x", mapped}});
  CHECK(identical(copy, full(values.shape(), 7)));
  CHECK(identical(load_safetensors(folder / "f").tensors.at("x"), values));
}

TEST_CASE("assign_all() writes all or nothing") {
  const NamedTensors targets{{"a", zeros({2})}, {"b", zeros({3})}};
  CHECK_ERROR(assign_all(targets, {{"a", ones({2})}}), "'b' is missing");
  CHECK_ERROR(assign_all(targets, {{"a", ones({2})}, {"b", ones({1})}}), "'b' has shape [1], not [3]");
  CHECK_ERROR(assign_all(targets, {{"a", ones({2})}, {"b", ones({3})}, {"c", ones({})}}),
              "'c' is unexpected");
  const Tensor one = ones({1});
  CHECK_ERROR(assign_all(targets, {{"c", one}, {"d", one}, {"e", one}, {"f", one}, {"g", one}}),
              "'b' is missing; 'c' is unexpected; 'd' is unexpected; 'e' is unexpected; 'f' is unexpected; "
              "and 1 more");
  check_close(targets.at("a"), {0, 0});
}

}  // namespace
}  // namespace tachy::testing
