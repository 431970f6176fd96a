dist_doc_DATA += %D%/c-library.md
dist_doc_DATA += %D%/commands.md
dist_doc_DATA += %D%/json.md
dist_doc_DATA += %D%/pictures.md
dist_doc_DATA += %D%/protocol.md
dist_doc_DATA += %D%/python.md
dist_doc_DATA += %D%/stream-memory.md
dist_doc_DATA += %D%/tflite.md
