// A stub for the Gloo header of this name. gloo/context.h says why it is needed.
#include <gloo/context.h>
