/* What the headers use of the C library, so that they compile without a Windows SDK. */
#include <stddef.h>
void *malloc(size_t size);
void *calloc(size_t count, size_t size);
void *realloc(void *block, size_t size);
void free(void *block);
void qsort(void *items, size_t count, size_t size, int (*compare)(const void *, const void *));
