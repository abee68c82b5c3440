// Stands in for NVIDIA's driver on a machine with three GPUs. It can list them, and nothing more.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int visible[3], count;

int cuInit(unsigned flags) {
  const char* given = getenv("CUDA_VISIBLE_DEVICES");
  char* list = strdup(given ? given : "0,1,2");
  count = 0;
  for (char* name = strtok(list, ","); name && atoi(name) < 3 && count < 3; name = strtok(NULL, ",")) {
    visible[count++] = atoi(name);
  }
  free(list);
  return count ? 0 : 100;
}

int cuDriverGetVersion(int* version) { return *version = 13010, 0; }
int cuDeviceGetCount(int* out) { return *out = count, 0; }
int cuDeviceGet(int* device, int index) { return *device = visible[index], 0; }
int cuDeviceGetName(char* name, int size, int device) { return snprintf(name, size, "Model %c", 'A' + device), 0; }
int cuDeviceTotalMem_v2(size_t* bytes, int device) { return *bytes = (size_t)(device + 1) << 33, 0; }
