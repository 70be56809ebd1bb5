#include <gmock/gmock.h>

#include <fstream>

#include "data/array_file.h"
#include "data/files.h"
#include "data/open_dataset.h"
#include "support/compare.h"
#include "support/random.h"
#include "support/temporary_directory.h"

namespace bitfold::test {
namespace {

using testing::ElementsAre;

std::filesystem::path save_npz(const std::filesystem::path& path,
                               const std::vector<NamedArray>& arrays) {
  AtomicFile file(path);
  write_npz(arrays, file);
  file.commit();
  return path;
}

Tensor bytes_of(const std::string& text) {
  return Tensor::view(DType::kUint8, {std::ssize(text)}, text.data()).copy();
}

std::string npy_file(const std::string& header, std::string_view elements) {
  return std::string("\x93NUMPY\x01") + '\0' + static_cast<char>(header.size()) + '\0' + header +
         std::string(elements);
}

int64_t resident_file_kibibytes() {
  std::ifstream status("/proc/self/status");
  int64_t total = 0;
  for (std::string word; status >> word;) {
    int64_t kibibytes = 0;
    if ((word == "RssFile:" || word == "RssShmem:") && status >> kibibytes) total += kibibytes;
  }
  return total;
}

TEST(Npy, ReadsFortranOrderAndBigEndian) {
  using namespace std::string_view_literals;
  const Tensor file =
      bytes_of(npy_file("{'descr': '>i2', 'fortran_order': True, 'shape': (2L, 3L), }",
                        "\0\1\0\4\0\2\0\5\0\3\1\6"sv));
  EXPECT_TRUE(identical(parse_npy(file).load(), Tensor::of<int16_t>({2, 3}, {1, 2, 3, 4, 5, 262})));
}

TEST(Npy, RejectsEveryTruncation) {
  const std::string file = npy_header(Tensor::zeros(DType::kUint8, {2, 3})) + "abcdef";
  EXPECT_THAT(parse_npy(bytes_of(file)).shape, ElementsAre(2, 3));
  for (size_t length = 0; length < file.size(); ++length) {
    EXPECT_TRUE(rejects([&] { parse_npy(bytes_of(file.substr(0, length))); }, "it is"));
  }
}

TEST(Npy, RejectsImpossibleShapes) {
  for (const std::string shape : {"(-1,)", "(4294967296, 4294967296)", "(1, x)", "(1", "7"}) {
    const Tensor file =
        bytes_of(npy_file("{'descr':'<f4','fortran_order':False,'shape':" + shape, "1234"));
    EXPECT_TRUE(rejects([&] { parse_npy(file); }, "shape")) << shape;
  }
}

TEST(Npz, KeepsArraysOfEveryRankAndMapsThem) {
  const TemporaryDirectory folder;
  const std::vector<NamedArray> arrays{{"a/b", Random().normal({3, 4})},
                                       {"scalar", Tensor::scalar<int64_t>(7)},
                                       {"empty", Tensor::zeros(DType::kInt8, {0, 2})}};
  const std::filesystem::path path = save_npz(folder / "x.npz", arrays);
  const Tensor bytes = map_bytes(path);
  const ArrayFile file(path, bytes);
  EXPECT_THAT(file.names(), ElementsAre("a/b", "scalar", "empty"));
  for (const NamedArray& array : arrays) {
    const StoredArray stored = file.open(array.name);
    EXPECT_TRUE(identical(stored.load(), array.values));
    EXPECT_TRUE(stored.bytes.data() > bytes.data() &&
                stored.bytes.data() < bytes.data() + bytes.size());
  }
}

TEST(ArrayDataset, ASubsetAcrossFilesKeepsItsOrderAndFillsAFixedBatch) {
  const TemporaryDirectory folder;
  save_npz(folder / "a.npz",
           {{"x", Tensor::vector<double>({0, 1})}, {"labels", Tensor::vector<int32_t>({5, 6})}});
  save_npz(folder / "b.npz",
           {{"x", Tensor::vector<float>({2})}, {"labels", Tensor::vector<uint8_t>({7})}});
  const std::vector<Port> inputs{{"x", ValueType::of(DType::kFloat32, {4})}};
  const auto data = subset(open_dataset(folder.path(), inputs), {1, 2, 0});
  ASSERT_EQ(data->batch_size(), 4);
  ThreadPool pool(1);
  const Batch batch = data->read(Shape{1, 2, 0}, pool);
  EXPECT_EQ(batch.count, 3);
  EXPECT_THAT(batch.labels, ElementsAre(7, 5, 6));
  EXPECT_TRUE(identical(batch.inputs[0], Tensor::vector<float>({2, 0, 1, 1})));
}

TEST(ArrayDataset, RowsAndLoneScalarsMayAccompanyWholeFeeds) {
  const TemporaryDirectory folder;
  const Tensor rows = Random().normal({3, 5});
  const Tensor states = Random(2).normal({3, 2, 1});
  const Tensor rate = Tensor::scalar<int64_t>(8000);
  const std::vector<Port> inputs{{"x", {DType::kFloat32, Dims{Dim::symbol("n"), 5}}},
                                 {"state", ValueType::of(DType::kFloat32, {2, 1})},
                                 {"rate", ValueType::of(DType::kInt64, {})}};
  const auto data = open_dataset(
      save_npz(folder / "x.npz", {{"x", rows}, {"state", states}, {"rate", rate}}), inputs);
  EXPECT_TRUE(data->whole_feeds());
  EXPECT_EQ(data->size(), 3);
  ThreadPool pool(1);
  const Batch batch = data->read(Shape{2}, pool);
  EXPECT_TRUE(identical(batch.inputs[0], rows.rows(2, 3)));
  EXPECT_TRUE(identical(batch.inputs[1], states.rows(2, 3).reshaped({2, 1})));
  EXPECT_TRUE(identical(batch.inputs[2], rate));
}

TEST(ArrayDataset, RejectsAFolderThatIsOnlyPartlyLabelled) {
  const TemporaryDirectory folder;
  const Tensor one = Tensor::vector<float>({1});
  save_npz(folder / "a.npz", {{"x", one}, {"labels", one}});
  save_npz(folder / "b.npz", {{"x", one}});
  const std::vector<Port> inputs{{"x", ValueType::of(DType::kFloat32, {1})}};
  EXPECT_TRUE(rejects([&] { open_dataset(folder.path(), inputs); }, "has labels"));
}

TEST(ArrayDataset, SamplesThatWereReadDoNotStayResident) {
  const TemporaryDirectory folder;
  save_npz(folder / "x.npz", {{"x", Tensor::zeros(DType::kFloat32, {2048, 4096})}});
  const std::vector<Port> inputs{{"x", {DType::kFloat32, Dims{Dim::symbol("n"), 4096}}}};
  const auto data = open_dataset(folder / "x.npz", inputs);
  ThreadPool pool(1);
  const int64_t before = resident_file_kibibytes();
  for_each_batch(*data, pool, [](const Batch&) {});
  EXPECT_LT(resident_file_kibibytes() - before, 8 * 1024);  // The file has 32 MiB.
}

}  // namespace
}  // namespace bitfold::test
