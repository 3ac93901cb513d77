#include <zlib.h>

#include <tachy/vision/dataset.h>

#include "support/files.h"
#include "support/tensors.h"

namespace tachy::testing {
namespace {

using namespace std::string_literals;
using vision::DatasetPtr;
using vision::load_dataset;

/// One image, with pixels from 0 to 255.
Tensor image_of(const DatasetPtr& data, int64_t index) {
  std::vector<float> pixels(data->image_shape().numel());
  data->read(index, pixels);
  return 255 * Tensor::from(pixels, data->image_shape());
}

std::vector<int64_t> labels_of(const DatasetPtr& data) {
  std::vector<float> pixels(data->image_shape().numel());
  std::vector<int64_t> labels(data->size());
  for (int64_t i = 0; i < data->size(); ++i) labels[i] = data->read(i, pixels);
  return labels;
}

using Labels = std::vector<int64_t>;

std::string image_file(const std::string& name) { return contents_of(golden("pictures/" + name)); }

/// The bytes of the two images of the pickled batch.
std::string cifar_pixels() {
  std::string bytes;
  for (int i = 0; i < 2 * 3072; ++i) bytes += static_cast<char>(i % 251);
  return bytes;
}

/// A batch with the opcodes that Python 2 wrote in the published files.
std::string old_pickle() {
  return "\x80\x02}q\x01(U\x06labelsq\x02]q\x03(K\x03K\x09"
         "eU\x04"
         "dataq\x04"
         "cnumpy.core.multiarray\n_reconstruct\nq\x05"
         "cnumpy\nndarray\nq\x06K\x00\x85U\x01"
         "b\x87Rq\x07(K\x01K\x02M\x00\x0c\x86"
         "cnumpy\ndtype\nq\x08U\x02u1K\x00K\x01\x87Rq\x09(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb\x89T\x00\x18\x00\x00"s +
         cifar_pixels() + "tbu.";
}

TEST_CASE("CIFAR-10 and CIFAR-100 load in binary and pickled form, also from the parent folder") {
  const std::string first = cifar_pixels().substr(0, 3072);
  const std::string second = cifar_pixels().substr(3072);
  const std::vector<std::tuple<std::string, std::string, Labels>> variants{
      {"test_batch.bin", "\x03" + first + "\x09" + second, {3, 9}},
      {"test.bin", "\x01\x63" + first + "\x02\x00"s + second, {99, 0}},
      {"test_batch", old_pickle(), {3, 9}},
      {"test_batch", image_file("batch.pickle"), {3, 9}},
      {"test", image_file("batch.pickle"), {99, 0}}};
  for (const auto& [name, bytes, labels] : variants) {
    const Scratch folder;
    write_file(folder / "cifar" / name, bytes);
    write_file(folder / "cifar.tar.gz", "");
    const DatasetPtr data = load_dataset(folder.path(), "test");
    CHECK(labels_of(data) == labels);
    CHECK(data->allows_flips());
    check_close(image_of(data, 1)[1][2][5], {(3072 + 1024 + 2 * 32 + 5) % 251});
    write_file(folder / "cifar" / name, bytes.substr(0, 5000));
    check_mentions(error_of([&] { load_dataset(folder.path(), "test"); }), name + ": it is truncated");
  }
}

TEST_CASE("the error for a bad CIFAR folder names the file and the cause") {
  const Scratch folder;
  CHECK_ERROR(load_dataset(folder.path()), "holds no data set: no IDX files");
  write_file(folder / "cifar-10-python.tar.gz", "");
  CHECK_ERROR(load_dataset(folder.path()), "cifar-10-python.tar.gz is an archive; unpack it");
  write_file(folder / "data_batch_1.bin", std::string(3073, 1));
  CHECK_ERROR(load_dataset(folder.path()), "data_batch_2.bin: No such file");
  write_file(folder / "data_batch_2.bin", std::string(3073, 10));
  CHECK_ERROR(load_dataset(folder.path()), "data_batch_2.bin: the label 10 is out of range");
}

TEST_CASE("a pickle that refers to a value that it lacks is an error") {
  const Scratch folder;
  for (const char* opcodes : {"h\x05.", "t.", "Na.", "q\x01.", "}q\x09.", "}(U\006labels]U\004data]u."}) {
    write_file(folder / "test_batch", "\x80\x02"s + opcodes);
    CHECK_ERROR(load_dataset(folder.path(), "test"), "test_batch: the pickle is corrupt");
  }
}

TEST_CASE("IDX files load gzipped or not, in ranges, and are checked against their headers") {
  const Scratch folder;
  const std::string images = "\0\0\x08\x03\0\0\0\x04\0\0\0\x01\0\0\0\x02"s + "abcdefgh";
  write_file(folder / "MNIST/raw/train-labels.idx1-ubyte", "\0\0\x08\x01\0\0\0\x04\x07\x00\x09\x02"s);
  const std::filesystem::path packed = folder / "MNIST/raw/train-images-idx3-ubyte.gz";
  gzFile file = gzopen(packed.c_str(), "wb");
  gzwrite(file, images.data(), images.size());
  gzclose(file);
  CHECK(labels_of(load_dataset(folder.path())) == Labels{7, 0, 9, 2});
  CHECK(labels_of(load_dataset(folder.path(), "train[:3]")) == Labels{7, 0, 9});
  check_close(image_of(load_dataset(folder.path(), "train[-50%:]"), 1), {'g', 'h'});
  CHECK(load_dataset(folder.path(), "train", 3)->image_shape() == Shape(1, 3, 3));
  CHECK(load_dataset(folder.path(), "train[:90%]")->size() +
            load_dataset(folder.path(), "train[-10%:]")->size() ==
        4);
  CHECK_ERROR(load_dataset(folder.path(), "val"), "no val split");
  CHECK_ERROR(load_dataset(folder.path(), "train[4:]"), "is empty");
  CHECK_ERROR(load_dataset(folder.path(), "train[5]"), "a split looks like");
  CHECK_ERROR(load_dataset(folder.path(), "trian"), "did you mean 'train'");
  CHECK_ERROR(load_dataset(folder.path(), "test"), "lacks t10k-images-idx3-ubyte");

  write_file(packed, contents_of(packed).substr(0, 25));
  CHECK_ERROR(load_dataset(folder.path()), "ubyte.gz: it is truncated");
  write_file(packed, "\0\0\x08\x03"s + std::string(12, '\xff'));
  CHECK_ERROR(load_dataset(folder.path()), "its header says [4294967295, 4294967295, 4294967295]");
}

TEST_CASE("an image decodes to the same pixels from every kind of JPEG and PNG") {
  const Tensor rows = broadcast_to(unsqueeze(arange(8), 1), {8, 12});
  const Tensor rgb = stack({30 * rows, broadcast_to(20 * arange(12), {8, 12}), 200 - 10 * rows});
  const auto load = [](const std::string& name, int64_t side) {
    const Scratch folder;
    write_file(folder / "train/a/wrong extension.JPEG", image_file(name));
    write_file(folder / "train/b/no extension", image_file(name));
    return image_of(load_dataset(folder.path(), "train", side), 0);
  };
  for (const auto& entry : std::filesystem::directory_iterator(golden("pictures"))) {
    const std::string name = entry.path().filename();
    if (!name.starts_with("rgb") && !name.starts_with("grey")) continue;
    CAPTURE(name);
    CHECK(max(abs(load(name, 0) - (name.starts_with("rgb") ? rgb : 30 * rows))).item<float>() <
          (name.ends_with("png") ? 0.01 : 3.5));
  }
  CHECK(max(abs(load("rgb.png", 4) - load("scaled.png", 0))).item<float>() < 1.01);
}

TEST_CASE("class folders load despite clutter, and errors name the bad file") {
  const Scratch folder;
  for (const char* name :
       {"Train/zebra/1.png", "Train/zebra/more/2.PNG", "Train/ant é/1.png", "val/zebra/1.png"})
    write_file(folder / name, image_file("rgb.png"));
  for (const char* name : {"Train/.DS_Store", "Train/zebra/._1.png", "Train/zebra/Thumbs.db",
                           "Train/labels.txt", "Train/.ipynb_checkpoints/1.png", "__MACOSX/Train/x"}) {
    write_file(folder / name, "junk");
  }
  CHECK(labels_of(load_dataset(folder.path(), "val")) == Labels{1});
  CHECK_ERROR(load_dataset(folder.path(), "test"), "has no test folder");
  Labels labels = labels_of(load_dataset(folder.path()));
  std::ranges::sort(labels);
  CHECK(labels == Labels{0, 1, 1});

  const std::filesystem::path extra = folder / "Train/zebra/3.jpg";
  write_file(extra, image_file("scaled.png"));
  CHECK_ERROR(load_dataset(folder.path()), "3.jpg is 4x4");
  CHECK(load_dataset(folder.path(), "train", 6)->size() == 4);
  for (const char* name : {"rgb.png", "rgb-turned-2.jpg"}) {
    write_file(extra, image_file(name).substr(0, image_file(name).size() - 25));
    CHECK_ERROR(load_dataset(folder.path()), "is corrupt");
  }
  // Stray bytes between two segments do no harm, and must not hide real corruption.
  const std::string padded = image_file("rgb-turned-2.jpg").insert(20, 2, '\0');
  write_file(extra, padded);
  CHECK(load_dataset(folder.path())->size() == 4);
  write_file(extra, padded.substr(0, padded.size() - 25));
  CHECK_ERROR(load_dataset(folder.path()), "3.jpg: the JPEG is corrupt");
  write_file(extra, "<html>");
  CHECK_ERROR(load_dataset(folder.path()), "3.jpg: it is neither a JPEG nor a PNG");
}

TEST_CASE("val and test are separate splits, and an image outside a class folder is an error") {
  const Scratch folder;
  const auto add = [&](const char* name) { write_file(folder / name, image_file("rgb.png")); };
  add("train/images/cat/1.png");
  CHECK_ERROR(load_dataset(folder.path()), "only the class 'images'");
  add("train/loose.png");
  CHECK_ERROR(load_dataset(folder.path()), "loose.png is not in a class folder");
  std::filesystem::remove_all(folder / "train");
  for (const char* name : {"val/a/1.png", "val/b/1.png", "test/a/1.png", "test/b/1.png", "test/b/2.png"})
    add(name);
  CHECK(load_dataset(folder.path(), "val")->size() == 2);
  CHECK(load_dataset(folder.path(), "test")->size() == 3);
}

TEST_CASE("tensor_dataset wraps tensors and checks them") {
  const DatasetPtr data =
      vision::tensor_dataset(full({2, 1, 1, 2}, 51, DType::uint8), Tensor::from(std::vector{4, 0}));
  CHECK(data->classes() == 5);
  check_close(image_of(data, 1), {51, 51});
  CHECK_ERROR(vision::tensor_dataset(zeros({2, 1, 1, 2}), arange(2), 1), "the label 1 is out of range");
  CHECK_ERROR(vision::tensor_dataset(full({2, 1, 1, 2}, 256, DType::int64), arange(2)), "from 0 to 255");
  CHECK_ERROR(vision::tensor_dataset(zeros({2, 4}), arange(2)), "[2, 4]");
}

}  // namespace
}  // namespace tachy::testing
