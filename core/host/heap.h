/* A runtime's Lua heap. Lua makes and drops small blocks by the million, and says each one's size when it
 * does, so lists of free blocks serve it faster and more tightly than malloc can. */
#ifndef KF_HOST_HEAP_H
#define KF_HOST_HEAP_H

#include <stddef.h>

enum { KF_HEAP_GRAIN = 16, KF_HEAP_CLASSES = 16 };

/* A zeroed one is empty. */
typedef struct kf_heap {
    struct kf_block *free[KF_HEAP_CLASSES], *chunks;
    char *next;
    size_t left;
} kf_heap;

/* As a lua_Alloc does; old_size is 0 if there is no block. */
void *kf_heap_resize(kf_heap *heap, void *block, size_t old_size, size_t size);

/* Call it once every block has been freed. */
void kf_heap_close(kf_heap *heap);

#endif
