// The server's messages in Chinese. {} is a gap in the English, and {0} is what filled the first one.

export default {
  // Files
  "{} is empty.": "{0} 是空文件。",
  "{} holds no text.": "{0} 中没有文字。",
  "{} cannot be read: {}.": "无法读取 {0}：{1}。",
  "{} cannot be read: {}": "无法读取 {0}：{1}",
  "{} cannot be read: its reader failed ({}).": "无法读取 {0}：解析时出错（{1}）。",
  "{} is not a regular file.": "{0} 不是普通文件。",
  "{} is of no type that a library reads.": "文档库不支持 {0} 这种类型的文件。",
  "{} is of no type that a library reads, and is left out.": "文档库不支持 {0} 这种类型的文件，已略过。",
  "{} is a PDF. Rename it to end in .pdf.": "{0} 其实是 PDF，请把扩展名改为 .pdf。",
  "{} is an RTF file. Rename it to end in .rtf.": "{0} 其实是 RTF 文件，请把扩展名改为 .rtf。",
  "{} is a picture. Rename it to end in {}.": "{0} 其实是图片，请把扩展名改为 {1}。",
  "{} is compressed with gzip. Unpack it.": "{0} 是 gzip 压缩文件，请先解压。",
  "{} is a Git LFS pointer. Fetch the file with git lfs pull.": "{0} 只是 Git LFS 指针，请用 git lfs pull 获取文件。",
  "{} is a zip archive, as .docx, .epub and .xlsx files are. Give it its true suffix, or unpack it.":
    "{0} 是 zip 压缩包（.docx、.epub 和 .xlsx 也是）。请改用正确的扩展名，或先解压。",
  "{} is an old Office file, such as a .doc or .xls. Give it its true suffix.":
    "{0} 是旧版 Office 文件（如 .doc 或 .xls），请改用正确的扩展名。",
  "{} is a web page. Download it again, or rename it to end in .html.": "{0} 其实是网页。请重新下载，或把扩展名改为 .html。",
  "{} is damaged, or is no {} file: it does not start like one.": "{0} 已损坏，或者不是 {1} 文件：文件开头不符。",
  "{} is damaged ({}). Get a new copy.": "{0} 已损坏（{1}）。请重新获取。",
  "{} is damaged, or older than Office 97. Open it, and save it in a newer format.":
    "{0} 已损坏，或早于 Office 97。请打开后另存为较新的格式。",
  "{} is damaged or too large: reading it crashed, or took more than {} MiB of memory or {} s for a page.":
    "{0} 已损坏或过大：读取时崩溃，或占用内存超过 {1} MiB，或一页用时超过 {2} 秒。",
  "{} is too large: the limit is {}. Split it into smaller files.": "{0} 太大，上限是 {1}。请拆分成较小的文件。",
  "{} is encrypted. Save a copy without the password.": "{0} 已加密。请另存一份没有密码的副本。",
  "{} is encrypted (DRM). Get a copy without it.": "{0} 有数字版权保护（DRM）。请换用没有保护的副本。",
  "{} is nested too deeply.": "{0} 的嵌套层数过多。",
  "{} is nested too deeply: the limit is {} levels.": "{0} 的嵌套层数过多，上限是 {1} 层。",
  "{} is nested too deeply: the limit is {} attachments.": "{0} 的附件嵌套过多，上限是 {1} 层。",
  "{} declares XML entities, which are not expanded. Save it anew.": "{0} 声明了 XML 实体，无法展开。请重新保存。",
  "{} has an encrypted message, whose text is left out.": "{0} 含有加密的邮件，其内容已略过。",
  "{} embeds another file, which is left out. Save it anew in Word.": "{0} 内嵌了其他文件，已略过。请在 Word 中重新保存。",
  "{} is a zip archive, but no Word document. Give it its true suffix.": "{0} 是 zip 压缩包，但不是 Word 文档。请改用正确的扩展名。",
  "{} is a zip archive, but no OpenDocument file. Give it its true suffix.":
    "{0} 是 zip 压缩包，但不是 OpenDocument 文件。请改用正确的扩展名。",
  "{} is a zip archive, but no presentation. Give it its true suffix.": "{0} 是 zip 压缩包，但不是演示文稿。请改用正确的扩展名。",
  "{} is a zip archive, but no .xlsx workbook. Save it as one.": "{0} 是 zip 压缩包，但不是 .xlsx 工作簿。请另存为 .xlsx。",
  "{} is a zip archive, but no EPUB book: it lacks {}.": "{0} 是 zip 压缩包，但不是 EPUB 电子书：缺少 {1}。",
  "{} holds only pictures. Save it as PDF, whose scanned pages can be read.": "{0} 中只有图片。请另存为 PDF，以便识别其中的文字。",
  "{} hides its sheet {}, which is left out.": "{0} 的工作表 {1} 是隐藏的，已略过。",
  "{} lacks its sheet {}.": "{0} 缺少工作表 {1}。",
  "{} lacks its chapter {}.": "{0} 缺少章节 {1}。",
  "{} Its table of contents is left out.": "{0}已略过其目录。",
  "{} holds formulas without their results. Open it in a spreadsheet, and save it.":
    "{0} 中的公式没有计算结果。请用电子表格软件打开并保存。",
  '{} is in the format of PowerPoint 97. Save it as .pptx, or run: pip install "stoker[ppt]"':
    '{0} 是 PowerPoint 97 格式。请另存为 .pptx，或运行：pip install "stoker[ppt]"',
  "{} is scanned, with no text to read, on {}. {}": "{0} 的{1}是扫描件，没有可读的文字。{2}",
  "{} has fonts that do not say which characters they draw, on {}. {}": "{0} 的{1}所用字体没有字符信息。{2}",
  "{} is damaged on {}. Get a new copy.": "{0} 的{1}已损坏。请重新获取。",
  "{} has filled-in form fields, which are left out, on {}. Print it to a new PDF.":
    "{0} 的{1}有已填写的表单域，已略过。请打印成新的 PDF。",
  "{} is a picture without text.": "图片 {0} 中没有文字。",
  "{} is a picture. {}": "{0} 是图片。{1}",
  'To read it by OCR, run: pip install "stoker[ocr]"': '要识别其中的文字，请运行：pip install "stoker[ocr]"',
  "{} has a quote that is not closed or not doubled, on line {}. From there on, each line is read as a row.":
    "{0} 第 {1} 行的引号没有闭合或没有成对转义，此后每一行都按一条记录读取。",
  "{} has {}. Write one object a line, as jq -c does.": "{0} 有问题：{1}。请像 jq -c 那样每行写一个对象。",
  "{} has {}; the other lines are read.": "{0} 有问题：{1}；其余各行已读取。",
  "{} is not UTF-8, and is read as {}. If that is wrong, save it as UTF-8.": "{0} 不是 UTF-8，已按 {1} 读取。如有乱码，请另存为 UTF-8。",
  "{} is binary, or text in an unknown encoding. If it is text, save it as UTF-8.":
    "{0} 是二进制文件，或使用了未知的编码。如果是文本，请另存为 UTF-8。",
  "{} has damaged characters, first on line {}. They are read as �.": "{0} 中有损坏的字符（最早在第 {1} 行），已读作 �。",
  "{} is longer than the limit of {} MiB.": "{0} 超过了 {1} MiB 的上限。",
  "page {}": "第 {0} 页",
  "pages {}": "第 {0} 页",
  "it is cut short": "文件不完整",
  "it is cut short, or its structure is broken": "文件不完整，或结构已损坏",
  "its zip archive is cut short or broken": "zip 压缩包不完整或已损坏",
  "it is no picture": "不是图片",
  "it names no package": "没有指明内容包",

  // The library
  "{} and another upload are one file on this disk, which may ignore case. Give it another name, or delete the other.":
    "此磁盘可能不区分大小写，{0} 与另一个已上传的文件重名。请改名，或删除另一个。",
  "{} is no plain file name. Give one of up to {} bytes (as NFC) with none of {}, no dot or space at either end, and unlike NUL or COM1.":
    "{0} 不能用作文件名。名称不能超过 {1} 字节，不能含有 {2}，首尾不能是点或空格，也不能是 NUL、COM1 之类。",
  "{} cannot be {}: another program has it open, or its folder is read-only.": "无法更改 {0}：其他程序正在使用它，或其文件夹是只读的。",
  "{} cannot be stored: {}.": "无法保存 {0}：{1}。",
  "No document was uploaded as {}.": "没有名为 {0} 的已上传文档。",
  "The library has too many requests. Try again shortly.": "文档库的请求太多，请稍后重试。",
  "The library no longer has that document.": "文档库中已没有这个文档。",
  "The library {} is damaged ({}). Restore a copy, or delete it and index again.": "文档库 {0} 已损坏（{1}）。请从备份恢复，或删除后重新索引。",
  "The library {} was deleted, moved or replaced while it was open. Open it again, or restart the server.":
    "文档库 {0} 在使用期间被删除、移动或替换。请重启服务器。",
  "The library {} or its folder is read-only. It can only be searched.": "文档库 {0} 或其文件夹是只读的，只能检索。",
  "{} has changed or gone since it was indexed.": "{0} 在索引之后已被修改或删除。",
  "{} has changed since it was indexed{}. Index it again.": "{0} 在索引之后已被修改{1}。请重新索引。",
  "{} has gone since it was indexed{}. Index it again.": "{0} 在索引之后已被删除{1}。请重新索引。",
  "{} has become unreadable since it was indexed{}. Index it again.": "{0} 在索引之后已无法读取{1}。请重新索引。",
  ", so a passage of it was left out": "，因此略过了其中一个段落",
  "{} cannot be reached. Its text is as it was when indexed.": "无法访问 {0}，所用的是索引时的内容。",
  "{} cannot be reached, so a passage of it was left out.": "无法访问 {0}，因此略过了其中一个段落。",
  "The library changes from {} to {}, which finds more, and embeds its documents again.":
    "文档库将从 {0} 改用检索效果更好的 {1}，并重新计算文档的向量。",
  "{} Only keywords find new documents until it can be.": "{0}在此之前，新文档只能通过关键词找到。",
  "Other documents still lack their vectors. {}": "其他文档仍然没有向量。{0}",
  "The embedder cannot read the language of {} passages, so only keywords find them. Try: stoker index --rebuild --embedder {}":
    "嵌入模型读不懂 {0} 个段落的语言，它们只能通过关键词找到。可以试试：stoker index --rebuild --embedder {1}",

  // Searching and answering
  "Some documents have no vectors yet, so only keywords find them. stoker index adds those.":
    "有些文档还没有向量，只能通过关键词找到。运行 stoker index 可以补上。",
  "The library's embedder cannot read the question's language, so its vectors are left out.": "文档库的嵌入模型读不懂问题的语言，因此没有使用向量。",
  "The question is too long for the embedder, which read its start. Keywords use all of it.":
    "问题太长，嵌入模型只读了开头；关键词检索用的是全文。",
  "The reranker cannot read this language, so it is left out.": "重排模型读不懂这种语言，因此没有使用。",
  "The reranker cannot read the language of some passages, so it leaves those as they are.": "重排模型读不懂部分段落的语言，没有调整它们的顺序。",
  "The question and a passage are too long for the reranker, which read their starts.": "问题和段落太长，重排模型只读了开头。",
  "The {} {} cannot be opened. {}": "无法打开模型 {1}。{2}",
  "{} Only keywords are searched.": "{0}本次只使用关键词检索。",
  "{} The search goes without it.": "{0}本次检索没有使用它。",
  "{} The answer is checked only by its words.": "{0}回答只按字面核对过。",
  "{} The answer has no second opinion.": "{0}回答没有经过第二个模型复核。",
  "The question is empty.": "问题是空的。",
  "question: String should have at most {} characters.": "问题不能超过 {0} 个字符。",
  "The answer was cut before it had a citation. Allow more tokens.": "回答在给出引用之前就被截断了。请提高词元上限。",
  "The answer was cut at its limit of tokens.": "回答达到词元上限，已被截断。",
  "Left out {} of the model's sentences, for lack of support.": "模型写出的 {0} 个句子缺乏依据，已略去。",
  "Only {} of the {} passages fit {}.": "{2}只能容纳 {1} 个段落中的 {0} 个。",
  "The question and its best passage take {} tokens, which leaves no room for an answer in {}. Ask for more room.":
    "问题和最相关的段落共 {0} 个词元，{1}已没有回答的空间。请加大上下文。",

  // The context
  "the context of {}": "长度为 {0} 的上下文",
  "the {} tokens that {} MB of KV memory hold": "{1} MB KV 内存（{0} 个词元）",
  "{} has {} tokens, but the context holds {}. Shorten it, or ask for a larger context; the model was trained for {}.":
    "提示词有 {1} 个词元，而上下文只能容纳 {2} 个。请缩短，或加大上下文；模型训练时的长度是 {3}。",
  "The prompt has {} tokens, but the context holds {}. Shorten it.": "提示词有 {0} 个词元，而上下文只能容纳 {1} 个。请缩短。",
  "The prompt has {} characters, but the context holds {} tokens. Shorten it.": "提示词有 {0} 个字符，而上下文只能容纳 {1} 个词元。请缩短。",
  "The prompt has {} characters and over {} tokens, but the context holds {} tokens. Shorten it.":
    "提示词有 {0} 个字符，超过 {1} 个词元，而上下文只能容纳 {2} 个。请缩短。",
  "The prompt's {} tokens leave no room for a reply of {} in {}. Shorten it, or ask for more room.":
    "提示词有 {0} 个词元，{2}已没有回复的空间。请缩短，或加大上下文。",
  "The reply was cut after {} tokens: with the prompt's {}, they fill {}.": "回复在 {0} 个词元后被截断：加上提示词的 {1} 个，已占满{2}。",
  "The context of {} tokens is longer than the {} that the model was trained for. Past those, its answers degrade.":
    "上下文长度 {0} 超过了模型训练时的 {1}，超出之后回答的质量会下降。",
  "Shorten it, allow more memory, or use the KV type Q8_0.": "请缩短，或分配更多内存，或使用 KV 类型 Q8_0。",

  // Images
  "{} cannot see images. {}Use a model that can, such as {}. If this one has an mmproj file, put that beside it, or name it with --mmproj.":
    "{0} 不能看图。{1}请换用能看图的模型，例如 {2}。如果此模型有 mmproj 文件，请把它放在模型旁边，或用 --mmproj 指定。",
  "{} is the vision tower of another model. ": "{0} 是其他模型的视觉部分。",
  "The image is a damaged {} file: {}.": "这张 {0} 图片已损坏：{1}。",
  "The image is {}. Give a PNG, JPEG, WebP, GIF, BMP or TIFF file.": "不支持这张图片的格式。请使用 PNG、JPEG、WebP、GIF、BMP 或 TIFF 文件。",
  "The image has {} by {} pixels, and the limit is {} in all.": "图片为 {0} × {1} 像素，而上限是共 {2} 像素。",
  "The messages have more than {} images.": "消息中的图片超过了 {0} 张。",

  // Models
  "The model computed NaN or infinity, so its weights are damaged.": "模型算出了 NaN 或无穷大，说明权重已损坏。",
  "There is no model {} here. This server has: {}.": "这里没有模型 {0}。此服务器有：{1}。",
  "There is no model {} here, so {} answers.": "这里没有模型 {0}，改由 {1} 回答。",
  "This server has no {}.": "此服务器没有{0}。",
  "chat model": "对话模型",
  "{} has not been downloaded.": "{0} 尚未下载。",
  "{} has not been downloaded, and a request never starts a download. {}": "{0} 尚未下载，而请求不会触发下载。{1}",
  "On the server, run: stoker pull {}": "请在服务器上运行：stoker pull {0}",
  "{} cannot be loaded. {}": "无法加载 {0}。{1}",
  "There is no memory left.": "内存已用尽。",
  "The system cannot spare {} MB of memory.": "系统无法提供 {0} MB 内存。",
  "{} needs the memory of a model that is still busy. Try again later.": "{0} 所需的内存正被另一个忙碌的模型占用。请稍后重试。",
  "{} has {} requests already. Try again shortly.": "{0} 已有 {1} 个请求，请稍后重试。",
  "This server has only the models that it was started with. Start it with --store.": "此服务器只提供启动时指定的模型。请加上 --store 重新启动。",
  "{} is no valid model name. Write model:tag, or hf.co/org/repo:TYPE.": "{0} 不是有效的模型名称。请写成 model:tag 或 hf.co/org/repo:TYPE。",
  "The model {} was not found at {} (HTTP {}). Check its name and tag. A private model must be pulled with Ollama.":
    "在 {1} 上找不到模型 {0}（HTTP {2}）。请检查名称和标签。私有模型需要用 Ollama 下载。",
  "The library has no GGUF file for {}. Pull another of its tags.": "模型库中的 {0} 没有 GGUF 文件，请换一个标签。",
  "{} is neither a path here nor a model that the hub offers (HTTP {}). Check the name; for a private model, set HF_TOKEN.":
    "Hugging Face 上没有模型 {0}（HTTP {1}）。请检查名称；私有模型需要设置 HF_TOKEN。",
  "{} is gated. Accept its terms at {}/{}, then set HF_TOKEN or run `hf auth login`.":
    "{0} 需要授权。请在 {1}/{2} 接受其条款，然后设置 HF_TOKEN 或运行 hf auth login。",
  "Cannot fetch {} from {} ({}). Check the network.": "无法从 {1} 获取 {0}（{2}）。请检查网络。",
  "Cannot fetch {} from {} ({}). Check the network, or name a local file or folder.": "无法从 {1} 获取 {0}（{2}）。请检查网络。",
  "{} answered HTTP {} for {}. Try again later.": "获取 {2} 时，{0} 返回了 HTTP {1}。请稍后重试。",
  "{} cannot be fetched, for HF_HUB_OFFLINE forbids downloads.": "HF_HUB_OFFLINE 禁止下载，因此无法获取 {0}。",
  "{} has not been fetched, and HF_HUB_OFFLINE forbids it.": "{0} 尚未下载，而 HF_HUB_OFFLINE 禁止下载。",
  "{} cannot be saved in {}: {}. Free some space, or set {} to a folder that you can write.":
    "无法把 {0} 保存到 {1}：{2}。请腾出空间，或把 {3} 设为可写的文件夹。",
  "The download ended early. To see why, run on the server: stoker pull {}": "下载意外中止。要查看原因，请在服务器上运行：stoker pull {0}",

  // The server
  "The server failed. Its log has the cause, under this request's id.": "服务器出错，原因见日志中此请求的编号。",
  "The server has no memory left. Try again later.": "服务器内存不足，请稍后重试。",
  "The server stopped before this request was done. Send it again.": "请求尚未完成，服务器就停止了。请重新发送。",
  "The server holds too many large requests. Try again shortly.": "服务器正在处理的大请求太多，请稍后重试。",
  "The body came too slowly.": "上传速度太慢。",
  "Without --admin-key or --api-key, models can be changed only from the server's machine.":
    "没有设置 --admin-key 或 --api-key 时，只能在服务器所在的机器上更改模型。",
};
