#include "base/platform.h"

#include <gtest/gtest.h>

#include "support/compare.h"
#include "support/temporary_directory.h"

namespace bitfold {
namespace {

namespace fs = std::filesystem;

std::string contents_of(const fs::path& path) {
  const auto file = MappedFile::open(path);
  release_mapped_pages(file->bytes());
  return {reinterpret_cast<const char*>(file->bytes().data()), file->bytes().size()};
}

void write_text(AtomicFile& file, std::string_view text) {
  file.write(std::as_bytes(std::span(text)));
}

TEST(AtomicFile, ReplacesAFileOnlyOnCommit) {
  const test::TemporaryDirectory folder;
  const fs::path path = folder.write("model", "old");
  {
    AtomicFile abandoned(path);
    write_text(abandoned, "half");
  }
  EXPECT_EQ(contents_of(path), "old");
  EXPECT_EQ(std::distance(fs::directory_iterator(folder.path()), {}), 1);
  AtomicFile file(path);
  write_text(file, "new");
  file.commit();
  EXPECT_EQ(contents_of(path), "new");
}

TEST(AtomicFile, WritesThroughALink) {
  const test::TemporaryDirectory folder;
  fs::create_symlink(folder.write("model", "old"), folder / "link");
  AtomicFile file(folder / "link");
  write_text(file, "new");
  file.commit();
  EXPECT_TRUE(fs::is_symlink(folder / "link"));
  EXPECT_EQ(contents_of(folder / "model"), "new");
}

TEST(AtomicFile, RejectsAPathThatCannotBeWritten) {
  const test::TemporaryDirectory folder;
  EXPECT_TRUE(test::rejects([&] { AtomicFile file(folder / "missing/model"); }, "missing/model"));
  EXPECT_TRUE(test::rejects([&] { AtomicFile file(folder.path()); }, "not a regular file"));
}

TEST(MappedFile, ReleasingLeavesOtherMemoryAlone) {
  const Tensor ones = Tensor::vector(std::vector<uint8_t>(1 << 22, 1));
  release_mapped_pages({ones.data(), static_cast<size_t>(ones.bytes())});
  EXPECT_EQ(ones.values<uint8_t>()[1 << 21], 1);
}

}  // namespace
}  // namespace bitfold
