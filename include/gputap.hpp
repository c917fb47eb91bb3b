// gputap for C++.

#pragma once

#include "gputap.h"
