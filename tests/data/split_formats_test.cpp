#include <gmock/gmock.h>

#include "data/open_dataset.h"
#include "support/compare.h"
#include "support/temporary_directory.h"

namespace bitfold::test {
namespace {

std::string idx_file(const std::vector<char>& sizes, std::string_view elements) {
  std::string file{0, 0, 8, static_cast<char>(sizes.size())};
  for (const char size : sizes) file += {0, 0, 0, size};
  return file + std::string(elements);
}

std::vector<int64_t> labels_in(const TemporaryDirectory& folder, DataPart part) {
  const std::vector<Port> inputs{{"x", {DType::kFloat32, Dims{Dim::symbol("n"), 1, 2, 2}}}};
  std::vector<int64_t> labels;
  ThreadPool pool(2);
  for_each_batch(*open_dataset(folder.path(), inputs, {part}), pool, [&](const Batch& batch) {
    labels.insert(labels.end(), batch.labels.begin(), batch.labels.end());
  });
  return labels;
}

TEST(Cifar, EachPartHasItsOwnFiles) {
  const TemporaryDirectory folder;
  const std::string planes(3072, 'x');
  folder.write("data_batch_2.bin", "\3" + planes);
  folder.write("data_batch_1.bin", "\1" + planes + "\2" + planes);
  EXPECT_THAT(labels_in(folder, DataPart::kTrain), testing::ElementsAre(1, 2, 3));
  EXPECT_TRUE(rejects([&] { labels_in(folder, DataPart::kTest); }, "no test part"));
  folder.write("test_batch.bin", "\7" + planes);
  EXPECT_THAT(labels_in(folder, DataPart::kTest), testing::ElementsAre(7));
}

TEST(Cifar, AHundredClassesGiveTheFineLabel) {
  const TemporaryDirectory folder;
  folder.write("train.bin", "\x05\x63" + std::string(3072, 'x'));
  EXPECT_THAT(labels_in(folder, DataPart::kTrain), testing::ElementsAre(99));
}

TEST(Idx, EachPartHasItsOwnLabels) {
  const TemporaryDirectory folder;
  folder.write("train-images.idx3-ubyte", idx_file({2, 1, 1}, "ab"));
  folder.write("train-labels.idx1-ubyte", idx_file({2}, "\1\2"));
  folder.write("t10k-images-idx3-ubyte", idx_file({1, 1, 1}, "c"));
  folder.write("t10k-labels-idx1-ubyte", idx_file({1}, "\3"));
  EXPECT_THAT(labels_in(folder, DataPart::kTrain), testing::ElementsAre(1, 2));
  EXPECT_THAT(labels_in(folder, DataPart::kTest), testing::ElementsAre(3));
}

TEST(Idx, RejectsFilesThatDisagreeWithTheirHeadersOrEachOther) {
  const TemporaryDirectory folder;
  const auto open = [&] { labels_in(folder, DataPart::kTest); };
  folder.write("t10k-images-idx3-ubyte", idx_file({2, 2, 2}, "abc"));
  EXPECT_TRUE(rejects(open, "truncated"));
  folder.write("t10k-images-idx3-ubyte", idx_file({3}, "abc"));
  EXPECT_TRUE(rejects(open, "3 axes"));
  folder.write("t10k-images-idx3-ubyte", idx_file({3, 1, 1}, "abc"));
  folder.write("t10k-labels-idx1-ubyte", idx_file({1}, "\3"));
  EXPECT_TRUE(rejects(open, "has 3 images"));
}

}  // namespace
}  // namespace bitfold::test
