// The range of each tap of a Winograd layer's transformed input.
#pragma once

#include <map>

#include "ops/linear/winograd_choice.h"
#include "quantize/calibration.h"

namespace bitfold {

/// By Layer::output() and the side of a tile. They are in real units.
using TapRanges = std::map<std::pair<std::string, int>, std::vector<Range>>;

/// Runs some of the calibration's samples. The layers are convolutions that suit the algorithm.
TapRanges observe_tap_ranges(const Calibration& calibration, std::span<const Layer> layers,
                             ThreadPool& pool);

/// For an input whose codes have this scale.
WinogradChoice winograd_choice(int side, std::span<const Range> ranges, float input_scale);

}  // namespace bitfold
