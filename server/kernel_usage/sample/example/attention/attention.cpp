// The program has no kernel of its own: they are all in the libraries that it links.
int main() {}
