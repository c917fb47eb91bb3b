// Some releases of PyTorch lack fmt's headers, which Kineto's include. We call nothing that uses them, so this serves.

#pragma once

#include <memory>
#include <string>

namespace fmt {
template <class... Arguments> std::string format(const char *, const Arguments &...);
}
