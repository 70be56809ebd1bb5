#include <gtest/gtest.h>

#include <cstdlib>

#include "report/progress_bar.h"
#include "report/table.h"
#include "report/wording.h"

namespace bitfold::test {
namespace {

/// What a bar writes for a stage of `total` units that each take `step`.
std::string progress_output(bool terminal, int64_t total, std::chrono::milliseconds step) {
  char* buffer = nullptr;
  size_t size = 0;
  FILE* stream = open_memstream(&buffer, &size);
  ProgressBar bar(stream, terminal);
  for (int64_t done = 0; done <= total; ++done) {
    bar.update("Running", done, total, ProgressBar::Clock::time_point(step * done));
  }
  std::fclose(stream);
  std::string output(buffer, size);
  std::free(buffer);
  return output;
}

TEST(Wording, ALongNameLosesItsMiddleAndNoPartOfACharacter) {
  EXPECT_EQ(short_name("/features/conv1/Conv"), "/features/conv1/Conv");
  EXPECT_EQ(short_name("model/" + std::string(200, 'x') + "/Conv2D"),
            "model/xxxxxxxxxx...xxxxxxxxxxxxxxxxxxxxxx/Conv2D");
  std::string accents;
  for (int i = 0; i < 100; ++i) accents += "\u00e9";
  EXPECT_EQ(short_name(accents), accents.substr(0, 32) + "..." + accents.substr(0, 58));
}

TEST(ProgressBar, ALogGetsALineEveryFewSeconds) {
  EXPECT_EQ(progress_output(false, 100, std::chrono::milliseconds(100)),
            "Running: 10 of 100, 9 s left\nRunning: 60 of 100, 4 s left\n");
}

TEST(ProgressBar, ATerminalGetsABarThatIsErasedAtTheEnd) {
  EXPECT_EQ(progress_output(true, 2, std::chrono::seconds(65)),
            "\r\x1b[KRunning [############------------] 1 of 2, 1 min 05 s left\r\x1b[K");
}

TEST(ProgressBar, QuickWorkShowsNothing) {
  EXPECT_EQ(progress_output(true, 50, std::chrono::milliseconds(1)), "");
}

TEST(Table, AlignsByCharactersAndDropsEmptyColumns) {
  Table table("llr");
  table.add({"née", "", "1"});
  table.add({"a\n", "", "100"});
  table.add({"last"});
  EXPECT_EQ(table.text(), "née      1\na\\x0a  100\nlast\n");
}

TEST(Wording, KeepsUtf8AndEscapesTheRest) {
  EXPECT_EQ(printable("é हि 😀"), "é हि 😀");
  EXPECT_EQ(printable("\x1b\xc2\x9b \xc0\xaf \xed\xa0\x80 \xe2\x82"),
            R"(\x1b\xc2\x9b \xc0\xaf \xed\xa0\x80 \xe2\x82)");
}

TEST(Wording, FiguresKeepEnoughDigits) {
  EXPECT_EQ(count_text(9'028'062), "9,028,062");
  EXPECT_EQ(bytes_text(9'300'000), "8.87 MiB");
  EXPECT_EQ(milliseconds_text(0.04123), "0.0412 ms");
  EXPECT_EQ(milliseconds_text(1292.4), "1292 ms");
}

}  // namespace
}  // namespace bitfold::test
