#include "data/preprocessing.h"

#include <gmock/gmock.h>

#include "data/framing.h"
#include "support/compare.h"

namespace bitfold::test {
namespace {

TEST(Preprocessing, ComesBackFromMetadataExactly) {
  Preprocessing settings;
  settings.set("resize", "240X320");
  settings.set("filter", "lanczos");
  settings.set("crop", "model");
  settings.set("bgr", "1");
  settings.set("mean", "104/255, 0.5, -0.1");
  settings.set("std", "1/255");
  NameMap<std::string> metadata;
  store_preprocessing(settings, metadata);
  EXPECT_TRUE(stored_preprocessing(metadata) == settings) << metadata.begin()->second;

  store_preprocessing({}, metadata);
  EXPECT_TRUE(metadata.empty());
}

TEST(Preprocessing, ALaterSettingReplacesThoseThatItExcludes) {
  Preprocessing settings = stored_preprocessing({{"bitfold.preprocessing", "resize=256 crop=224"}});
  settings.set("resize", "32x48");
  settings.set("letterbox", "0");
  EXPECT_EQ(preprocessing_text(settings), "resize=32x48 letterbox=0");
}

TEST(Preprocessing, RejectsAStoredSettingThatItDoesNotKnow) {
  EXPECT_TRUE(rejects(
      [] {
        stored_preprocessing({{"bitfold.preprocessing", "sharpen=2"}});
      },
      "sharpen"));
}

TEST(Framing, ASideThatTheModelLeavesOpenKeepsTheProportions) {
  EXPECT_EQ(Framing({}, {48, 0}).framed_size({24, 100}), (ImageSize{48, 200}));
  EXPECT_EQ(Framing({}, {0, 0}).framed_size({24, 100}), (ImageSize{24, 100}));
  EXPECT_TRUE(rejects([] { Framing({.letterbox = 0}, {0, 0}); }, "--resize"));
}

TEST(Framing, ACropLargerThanTheImagePadsItWithBlack) {
  const Framing framing({.short_side = 1, .crop = ImageSize{1, 5}}, {});
  EXPECT_THAT(framing.apply(Image({1, 2}, 1, 9)).pixels, testing::ElementsAre(0, 9, 9, 0, 0));
}

}  // namespace
}  // namespace bitfold::test
