#include <cmath>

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
  fill_disk_for(folder / "f");
  CHECK_ERROR(save_safetensors(folder / "f", {{{"new", ones({9})}}}), "No space left on device");
  CHECK(identical(load_safetensors(folder / "f").tensors, sample_file().tensors));
  CHECK(!std::filesystem::exists(folder / "f.tmp"));
}

TEST_CASE("assign_all() writes all or nothing") {
  const NamedTensors targets{{"a", zeros({2})}, {"b", zeros({3})}};
  CHECK_ERROR(assign_all(targets, {{"a", ones({2})}}), "'b' is missing");
  CHECK_ERROR(assign_all(targets, {{"a", ones({2})}, {"b", ones({1})}}), "'b' has shape [1], not [3]");
  CHECK_ERROR(assign_all(targets, {{"a", ones({2})}, {"b", ones({3})}, {"c", ones({})}}), "'c' has no place");
  check_close(targets.at("a"), {0, 0});
}

}  // namespace
}  // namespace tachy::testing
