#include "kernels/kernel_set.h"
