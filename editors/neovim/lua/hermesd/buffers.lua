--- Reads and changes file buffers for the daemon.
local M = {}

local MAX_PRELOADED = 20
local ENDINGS = { unix = "\n", dos = "\r\n", mac = "\r" }

---@param buf integer
---@return boolean
function M.is_file(buf)
  return vim.api.nvim_buf_is_loaded(buf)
    and vim.bo[buf].buftype == ""
    and vim.startswith(vim.api.nvim_buf_get_name(buf), "/")
end

---@param path string
---@return integer? buf The loaded buffer of this file, by whatever name it was opened.
function M.find(path)
  local real = vim.fn.resolve(path)
  return vim.iter(vim.api.nvim_list_bufs()):find(function(buf)
    return M.is_file(buf) and vim.fn.resolve(vim.api.nvim_buf_get_name(buf)) == real
  end)
end

---@param path string
---@return integer buf
function M.load(path)
  local buf = M.find(path) or vim.fn.bufadd(path)
  vim.cmd(("silent! call bufload(%d)"):format(buf)) -- A swap file must not bring up a prompt.
  return buf
end

--- An edit can be undone with `u` only in a buffer that was loaded before it landed.
---@param content table[] ACP tool call content.
function M.load_for_undo(content)
  for _, part in ipairs(vim.list_slice(content, 1, MAX_PRELOADED)) do
    if part.oldText and part.newText ~= "" and vim.fn.filereadable(part.path) == 1 and not M.find(part.path) then
      local buf = M.load(part.path)
      -- A file that Neovim decodes differently from the daemon would look as if it had been typed in.
      if M.text(buf):gsub("\r\n", "\n") ~= part.oldText then
        vim.api.nvim_buf_delete(buf, { unload = true })
      end
    end
  end
end

---@param buf integer
---@return string
function M.text(buf)
  local ending = ENDINGS[vim.bo[buf].fileformat]
  return table.concat(vim.api.nvim_buf_get_lines(buf, 0, -1, true), ending) .. (vim.bo[buf].endofline and ending or "")
end

---@param text string
---@return string[] lines Without an empty one after the last newline.
function M.lines(text)
  return text == "" and {} or vim.split(text:gsub("\n$", ""), "\n", { plain = true })
end

---@param old string
---@param new string
---@param options table
---@return any
function M.diff(old, new, options)
  ---@diagnostic disable-next-line: deprecated
  return (vim.text.diff or vim.diff)(old, new, options)
end

local function end_undo_step()
  vim.cmd("let &g:undolevels = &g:undolevels")
end

--- Changes only the lines that differ, as one undo step. Saves, unless that would save the user's own typing.
---@param buf integer
---@param text string
---@return string? refusal
function M.replace(buf, text)
  local options = vim.bo[buf]
  if options.readonly or not options.modifiable then
    return "the buffer is read-only"
  end
  local ending, had_typing = ENDINGS[options.fileformat], options.modified
  local old, new = M.text(buf):gsub(ending, "\n"), text:gsub(ending, "\n")
  local lines = M.lines(new)
  -- A buffer always has a line, even where its text is empty.
  local hunks = (old == "" or new == "") and { { 1, vim.api.nvim_buf_line_count(buf), 1, #lines } }
    or M.diff(old, new, { result_type = "indices" })
  vim.api.nvim_buf_call(buf, function()
    end_undo_step()
    options.endofline, options.buflisted = vim.endswith(new, "\n"), true
    for index = #hunks, 1, -1 do
      local from, removed, first, added = unpack(hunks[index])
      from = removed == 0 and from or from - 1
      vim.api.nvim_buf_set_lines(buf, from, from + removed, true, vim.list_slice(lines, first, first + added - 1))
    end
    end_undo_step()
    if not had_typing then
      local fix = options.fixendofline
      options.fixendofline = false
      -- The daemon has merged any change on disk. If the write fails, it sees that the edit is unsaved and says so.
      vim.cmd("silent! write!")
      options.fixendofline = fix
    end
  end)
end

--- Shows what a command changed on disk. Buffers that would bring up a prompt are left alone.
function M.reload()
  for _, buf in ipairs(vim.api.nvim_list_bufs()) do
    if M.is_file(buf) and not vim.bo[buf].modified and vim.uv.fs_stat(vim.api.nvim_buf_get_name(buf)) then
      local hook = vim.api.nvim_create_autocmd("FileChangedShell", {
        buffer = buf,
        command = "let v:fcs_choice = &autoread ? 'reload' : ''",
      })
      vim.cmd("silent! checktime " .. buf)
      vim.api.nvim_del_autocmd(hook)
    end
  end
end

return M
