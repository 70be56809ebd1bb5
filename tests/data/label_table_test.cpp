#include "data/label_table.h"

#include "support/compare.h"

namespace bitfold::test {
namespace {

TEST(LabelTable, ReadsWhatPeopleAndSpreadsheetsSave) {
  for (const std::string_view text : {
           "a.jpg\t3\nb.PNG\t10",
           "a.jpg\t3\r\nb.PNG\t10\r\n\r\n",
           "a.jpg\t3\rb.PNG\t10\r",
           "Birds, 2024\n\t\nfile\tclass\na.jpg\t3\n\t\n# checked\nb.PNG\t10\n",
           "\"a.jpg\",\"3\"\n\"b.PNG\",\"10\"\n",
           "3;a.jpg\n10;b.PNG\n",
           "a.jpg   3\nb.PNG   10\n",
           " a.jpg \t 3.0\t\nb.PNG\t1e+01\t\n",
           "\tfile\tLabel\n0\ta.jpg\t3\n1\tb.PNG\t10\n",
       }) {
    std::string entries;
    for (const LabelledFile& file : parse_label_table(text)) {
      entries += fmt::format("{}={} ", file.name, file.label);
    }
    EXPECT_EQ(entries, "a.jpg=3 b.PNG=10 ") << text;
  }
}

TEST(LabelTable, ANameMayHoldSpacesAndCommas) {
  EXPECT_EQ(parse_label_table("my cat, asleep.jpg\t1\n").at(0).name, "my cat, asleep.jpg");
}

TEST(LabelTable, NamesTheLineThatItCannotRead) {
  const auto reading = [](std::string_view text) { return [=] { parse_label_table(text); }; };
  EXPECT_TRUE(rejects(reading("a.jpg\t1\nb.jpg\tcat\n"), "line 2: the label 'cat'"));
  EXPECT_TRUE(rejects(reading("a.jpg\t-1\n"), "line 1: the label '-1'"));
  EXPECT_TRUE(rejects(reading("a.jpg\t1\n\nb.jpg\n"), "line 3: 'b.jpg' has no label"));
  EXPECT_TRUE(rejects(reading("0\ta.jpg\t1\n"), "could be the label"));
  EXPECT_TRUE(rejects(reading("a\t1\nb.jpg\t2\n"), "line 1"));
  EXPECT_TRUE(rejects(reading("file\tlabel\n"), "lists no images"));
}

}  // namespace
}  // namespace bitfold::test
