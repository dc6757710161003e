// A transposed matrix is indexed with the row length of the original.
#include <stdio.h>
#include <stdlib.h>

static double *transpose(const double *matrix, int rows, int columns) {
  double *result = calloc(rows * columns, sizeof *result);
#ifdef FIXED
  int stride = rows;
#else
  int stride = columns;
#endif
  for (int row = 0; row < rows; row++) {
    for (int column = 0; column < columns; column++) {
      result[column * stride + row] = matrix[row * columns + column];  // BUG
    }
  }
  return result;
}

int main(void) {
  double matrix[3 * 4] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12};
  double *result = transpose(matrix, 3, 4);
  for (int i = 0; i < 12; i++) printf("%g\n", result[i]);
  free(result);
}
