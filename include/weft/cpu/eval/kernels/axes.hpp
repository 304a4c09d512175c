// Kernels.
#pragma once
