// build: greet.bundle portable --compress
kernel void greet(float scale) {
  int id = get_global_id(0);
  printf("work-item %d has %.2f\n", id, scale * id);
}
