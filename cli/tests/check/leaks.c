/* Leaks a block three times, a list, and a ring, and keeps other blocks that are no leaks. */
#include <stdlib.h>

struct node {
    struct node *next;
    char padding[32];
};

static void *volatile kept, *volatile inside, *volatile passing;

static void lose_three(void) {
    for (int i = 0; i < 3; i++) {
        passing = malloc(100); /* three */
    }
}

static void lose_list(void) {
    struct node *head = malloc(sizeof *head); /* head */
    head->next = NULL;
    for (int i = 0; i < 20; i++) {
        struct node *node = malloc(sizeof *node); /* rest */
        node->next = head->next;
        head->next = node;
    }
    passing = head;
}

static void lose_ring(void) {
    struct node *ring[2];
    for (int i = 0; i < 2; i++) {
        ring[i] = malloc(sizeof **ring); /* ring */
    }
    ring[0]->next = ring[1];
    ring[1]->next = ring[0];
    passing = ring[0];
}

/* A dead frame may still hold a pointer. */
static void clear_stack(void) {
    volatile char frames[1 << 16];
    for (size_t i = 0; i < sizeof frames; i++) {
        frames[i] = 0;
    }
}

int main(int argc, char **argv) {
    (void)argv;
    if (argc > 1) {
        lose_ring();
    } else {
        lose_list();
        lose_three();
    }
    kept = malloc(8);
    *(void **)kept = malloc(1 << 20);
    passing = malloc(64);
    inside = (char *)passing + 16;
    passing = NULL;
    clear_stack();
    return 0;
}
