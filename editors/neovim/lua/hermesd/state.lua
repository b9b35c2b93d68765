--- Small files that outlive Neovim. They can hold a file's text, so only the user may read them.
local M = {}

---@param name string
---@return string
local function path_of(name)
  return vim.fs.joinpath(vim.fn.stdpath("state") --[[@as string]], "hermesd", vim.fn.sha256(name))
end

---@param name string
---@return string[] lines None if there is no such file.
function M.read(name)
  local ok, lines = pcall(vim.fn.readfile, path_of(name))
  return ok and lines or {}
end

---@param name string
---@param lines? string[] Without them, the file is removed.
function M.write(name, lines)
  local path = path_of(name)
  if not lines then
    os.remove(path)
    return
  end
  pcall(vim.fn.mkdir, vim.fs.dirname(path), "p")
  vim.fn.setfperm(vim.fs.dirname(path), "rwx------")
  pcall(vim.fn.writefile, lines, path)
end

return M
