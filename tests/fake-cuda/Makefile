# Builds the stand-in for CUDA into OUT. docs/fake-cuda.md describes it.

OUT := ../../target/fake-cuda
OBJECTS := ../../target/fake-cuda-objects
TORCH := $(realpath ../../.venv/torch)
NVIDIA := $(dir $(TORCH))nvidia

INCLUDES := $(TORCH)/include $(wildcard $(NVIDIA)/*/include $(NVIDIA)/*/include/cccl)
CXXFLAGS := -std=c++17 -O1 -fPIC -Wall -Werror -MMD $(addprefix -isystem ,$(INCLUDES))

objects = $(patsubst %.cpp,$(OBJECTS)/%.o,$(wildcard $(1)/*.cpp))

.PHONY: all
all: $(OUT)/libdl.so.2 $(OUT)/libcuda.so.1 $(OUT)/libfake_kernels.so

# One library holds the driver, the runtime and NCCL. Its functions must be loaded ahead of NVIDIA's, which libtorch
# finds by an RPATH that LD_LIBRARY_PATH cannot override. Just before NVIDIA's libraries, libtorch loads libdl, which
# has been empty since glibc 2.34. This library therefore takes libdl's name and its symbol versions.
$(OUT)/libdl.so.2: $(call objects,device) $(call objects,api) $(call objects,nccl) libdl.map | $(OUT)
	$(CXX) -shared -o $@ $(filter %.o,$^) -Wl,-soname,$(@F),--version-script,libdl.map,--no-undefined

$(OUT)/libcuda.so.1: $(OUT)/libdl.so.2
	ln -sf $(<F) $@

$(OUT)/libfake_kernels.so: $(call objects,kernels) $(OUT)/libdl.so.2
	$(CXX) -shared -o $@ $^ -L$(TORCH)/lib -ltorch_cpu -lc10_cuda -lc10

$(OBJECTS)/%.o: %.cpp Makefile
	@mkdir -p $(@D)
	$(CXX) $(CXXFLAGS) -c -o $@ $<

$(OUT):
	mkdir -p $@

-include $(wildcard $(OBJECTS)/*/*.d)
