// An image that outgrows the L2 cache costs more to pass between two layers than many layers take
// to compute. So consecutive layers can run as one step: a thread takes a strip of the last one's
// rows through all of them, in its own scratch, and works out again the few rows that strips share.
// Each output is computed just as before, so results do not change.
#pragma once

#include "runtime/plan.h"

namespace bitfold {

/// Joins the steps that gain by it. The plan's arena places still name blocks.
void join_into_strips(Plan& plan, int threads);

}  // namespace bitfold
