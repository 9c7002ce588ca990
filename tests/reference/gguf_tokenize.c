// Prints llama.cpp's ids for each text on standard input, a line for each. A NUL ends a text.
// llama-tokenize would load the vocabulary again for every one.
#include <llama.h>
#include <stdio.h>

int main(int argc, char **argv) {
  struct llama_model_params params = llama_model_default_params();
  params.vocab_only = true;
  struct llama_model *model = llama_model_load_from_file(argv[1], params);
  if (!model) return 1;
  static llama_token ids[4096];
  char *text = NULL;
  size_t room = 0;
  for (ssize_t bytes; (bytes = getdelim(&text, &room, 0, stdin)) > 0;) {
    int count = llama_tokenize(llama_model_get_vocab(model), text, bytes - 1, ids, 4096, true, true);
    for (int at = 0; at < count; at++) printf("%d ", ids[at]);
    printf("\n");
  }
}
