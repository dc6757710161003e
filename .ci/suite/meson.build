project('suite', 'c')
names = shared_library('names', 'names.c')
foreach name : ['tidy', 'leaky']
  test(name, executable(name, name + '.c', link_with: names))
endforeach
