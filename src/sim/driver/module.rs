//! Modules and libraries, and the functions and kernels in them.

use std::ffi::{OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use crate::image::{self, Image, Kernel};
use crate::launch::Prepared;
use crate::memory::{Shape, Source};
use crate::observer::{Change, Notice};
use crate::prelude::*;
use crate::{device, state};

const MAX_DYNAMIC_SHARED: u32 = 8;

/// A `CUmodule`, or a `CUlibrary`, which has no context and gets a module in each context that uses it.
pub struct Module {
    id: u32,
    pub context: Handle,
    /// The library that this module stands for in its context, or 0.
    library: Handle,
    bytes: Arc<[u8]>,
    image: Arc<Image>,
    functions: Vec<Handle>,
    /// The variables that have been asked for: index in the image, and address.
    variables: Vec<(usize, u64)>,
}

/// A `CUfunction`, or in a library a `CUkernel`.
pub struct Function {
    pub module: Handle,
    pub kernel: Arc<Kernel>,
    pub max_shared: u32,
    pub prepared: Prepared,
}

fn read_file(path: Text) -> Result<Vec<u8>> {
    std::fs::read(OsStr::from_bytes(path.text()?.to_bytes())).map_err(|_| FILE_NOT_FOUND)
}

impl Call {
    fn load(&mut self, out: Out<Handle>, context: Handle, bytes: &[u8]) -> Result {
        let image = out.check().and_then(|_| image::parse(bytes))?;
        out.set(self.add_module(context, 0, bytes.into(), Arc::new(image)))
    }

    fn add_module(&mut self, context: Handle, library: Handle, bytes: Arc<[u8]>, image: Arc<Image>) -> Handle {
        let (id, kernels) = (state::next(&mut self.ids.module), image.kernels.clone());
        let (functions, variables) = Default::default();
        let module = self.modules.insert(Module { id, context, library, bytes, image, functions, variables });
        for kernel in kernels {
            let (max_shared, prepared) = (device::DEFAULT_SHARED, Prepared::default());
            let function = self.functions.insert(Function { module, kernel, max_shared, prepared });
            self.modules[module].functions.push(function);
        }
        self.note(|line| line.value("module", module));
        self.tell_of_module(Change::ModuleLoaded, module);
        module
    }

    fn tell_of_module(&mut self, change: Change, module: Handle) {
        let Module { id, context, ref bytes, .. } = self.modules[module];
        let bytes = bytes.clone();
        if context != 0 {
            let image = [bytes.as_ptr() as usize, bytes.len()];
            self.notify(Notice { change, context, module_id: id, image, ..Notice::default() });
        }
    }

    pub fn unload(&mut self, module: Handle) -> Result {
        self.modules.get(module)?;
        self.tell_of_module(Change::ModuleUnloading, module);
        self.modules.find_all(|other| other.library == module).into_iter().try_for_each(|other| self.unload(other))?;
        let Module { functions, variables, .. } = self.modules.remove(module)?;
        functions.into_iter().rev().try_for_each(|function| self.functions.remove(function).map(drop))?;
        variables.into_iter().try_for_each(|(_, address)| self.memory.remove(address).map(drop))
    }

    /// Modules and libraries do not pass for each other.
    fn module(&self, module: Handle, library: bool) -> Result<&Module> {
        self.modules.get(module).ok().filter(|found| (found.context == 0) == library).ok_or(INVALID_HANDLE)
    }

    /// Nor do functions and kernels, except in a launch.
    fn function(&self, function: Handle, library: bool) -> Result<&Function> {
        let found = self.functions.get(function)?;
        self.module(found.module, library).map(|_| found)
    }

    /// A library's module in the current context.
    fn module_of(&mut self, library: Handle) -> Result<Handle> {
        let (context, found) = (self.context()?, self.module(library, true)?);
        let (bytes, image) = (found.bytes.clone(), found.image.clone());
        let loaded = self.modules.find_all(|module| module.library == library && module.context == context).pop();
        Ok(loaded.unwrap_or_else(|| self.add_module(context, library, bytes, image)))
    }

    fn find_function(&self, out: Out<Handle>, module: &Module, name: Text) -> Result {
        let name = name.text()?;
        out.set(*module.functions.iter().find(|found| *self.functions[**found].kernel.name == *name).ok_or(NOT_FOUND)?)
    }

    fn set_attribute(&mut self, function: Handle, attribute: u32, value: i32) -> Result {
        let function = self.functions.get_mut(function)?;
        if attribute == MAX_DYNAMIC_SHARED {
            valid(value as u32 <= device::MAX_SHARED)?;
            function.max_shared = value as u32;
        }
        valid((MAX_DYNAMIC_SHARED..=15).contains(&attribute))
    }
}

impl Function {
    fn parameter(&self, index: usize, offset: Out<usize>, size: Out<usize>) -> Result {
        let parameter = self.kernel.parameters.get(index).ok_or(INVALID_VALUE)?;
        size.offer(parameter.len());
        offset.set(parameter.start)
    }

    /// By `CUfunction_attribute`.
    fn attribute(&self, attribute: u32) -> Result<i32> {
        Ok(match attribute {
            0 => device::MAX_THREADS as i32,
            4 => 32, // registers
            5 | 6 => device::CAPABILITY.0 * 10 + device::CAPABILITY.1,
            MAX_DYNAMIC_SHARED => self.max_shared as i32,
            9 => -1, // no preferred share of shared memory
            _ => return valid(attribute <= 15).map(|()| 0),
        })
    }
}

impl Module {
    fn enumerate(&self, out: Out<Handle>, room: u32) -> Result {
        self.functions.iter().take(room as usize).enumerate().try_for_each(|(index, found)| out.set_at(index, *found))
    }
}

api! { c;
    2000 fn cuModuleLoadData(out: Out<Handle>, code: In<u8>) {
        c.load(out, c.context()?, image::extent(code)?)
    }
    2010 fn cuModuleLoadDataEx(out: Out<Handle>, code: In<u8>, _count: u32, _options: usize, _values: usize) {
        Call::cuModuleLoadData(c, out, code)
    }
    2000 fn cuModuleLoadFatBinary(out: Out<Handle>, code: In<u8>) {
        Call::cuModuleLoadData(c, out, code)
    }
    2000 fn cuModuleLoad(out: Out<Handle>, path: Text) {
        c.load(out, c.context()?, &read_file(path)?)
    }
    2000 fn cuModuleUnload(module: Handle) {
        require(c.module(module, false)?.library == 0, NOT_PERMITTED)?;
        c.note(|line| line.value("module", module));
        c.unload(module)
    }
    11070 fn cuModuleGetLoadingMode(out: Out<u32>) {
        const EAGER: u32 = 1;
        out.set(EAGER)
    }
    2000 fn cuModuleGetFunction(out: Out<Handle>, module: Handle, name: Text) {
        c.find_function(out, c.module(module, false)?, name)
    }
    12040 fn cuModuleGetFunctionCount(out: Out<u32>, module: Handle) {
        out.set(c.module(module, false)?.functions.len() as u32)
    }
    12040 fn cuModuleEnumerateFunctions(out: Out<Handle>, room: u32, module: Handle) {
        c.module(module, false)?.enumerate(out, room)
    }
    3020 fn cuModuleGetGlobal_v2(address_out: Out<u64>, bytes_out: Out<u64>, module: Handle, name: Text) {
        let (found, name) = (c.module(module, false)?, name.text()?.to_bytes());
        let index = found.image.variables.iter().position(|(known, _)| known.as_bytes() == name).ok_or(NOT_FOUND)?;
        let (context, bytes) = (found.context, found.image.variables[index].1);
        let address = match found.variables.iter().find(|(known, _)| *known == index) {
            Some((_, address)) => *address,
            None => {
                let device = Some(c.contexts.get(context)?.device);
                let address = c.memory.allocate(Shape { source: Source::Global, bytes, device, context, flags: 0 })?;
                c.modules[module].variables.push((index, address));
                address
            }
        };
        address_out.offer(address);
        bytes_out.offer(bytes);
        Ok(())
    }
    12000 fn cuLibraryLoadData(
        out: Out<Handle>, code: In<u8>, _jit: usize, _jit_values: usize, _jit_count: u32, _options: usize,
        _values: usize, _count: u32,
    ) {
        c.load(out, 0, image::extent(code)?)
    }
    12000 fn cuLibraryLoadFromFile(
        out: Out<Handle>, path: Text, _jit: usize, _jit_values: usize, _jit_count: u32, _options: usize,
        _values: usize, _count: u32,
    ) {
        c.load(out, 0, &read_file(path)?)
    }
    12000 fn cuLibraryUnload(library: Handle) {
        c.module(library, true)?;
        c.note(|line| line.value("module", library));
        c.unload(library)
    }
    12000 fn cuLibraryGetKernel(out: Out<Handle>, library: Handle, name: Text) {
        c.find_function(out, c.module(library, true)?, name)
    }
    12040 fn cuLibraryGetKernelCount(out: Out<u32>, library: Handle) {
        out.set(c.module(library, true)?.functions.len() as u32)
    }
    12040 fn cuLibraryEnumerateKernels(out: Out<Handle>, room: u32, library: Handle) {
        c.module(library, true)?.enumerate(out, room)
    }
    12000 fn cuLibraryGetModule(out: Out<Handle>, library: Handle) {
        out.set(c.module_of(library)?)
    }
    12000 fn cuLibraryGetGlobal(address: Out<u64>, bytes: Out<u64>, library: Handle, name: Text) {
        c.module_of(library).and_then(|module| Call::cuModuleGetGlobal_v2(c, address, bytes, module, name))
    }
    12000 fn cuKernelGetFunction(out: Out<Handle>, kernel: Handle) {
        let Function { module: library, max_shared, .. } = *c.function(kernel, true)?;
        let index = c.modules[library].functions.iter().position(|found| *found == kernel).ok_or(INVALID_HANDLE)?;
        let module = c.module_of(library)?;
        let function = c.modules.get(module)?.functions[index];
        c.functions[function].max_shared = c.functions[function].max_shared.max(max_shared);
        out.set(function)
    }
    12050 fn cuKernelGetLibrary(out: Out<Handle>, kernel: Handle) {
        out.set(c.function(kernel, true)?.module)
    }
    11000 fn cuFuncGetModule(out: Out<Handle>, function: Handle) {
        out.set(c.function(function, false)?.module)
    }
    12030 fn cuFuncGetName(out: Out<*const c_char>, function: Handle) {
        out.set(c.function(function, false)?.kernel.name.as_ptr())
    }
    12030 fn cuKernelGetName(out: Out<*const c_char>, kernel: Handle) {
        out.set(c.function(kernel, true)?.kernel.name.as_ptr())
    }
    12040 fn cuFuncGetParamInfo(function: Handle, index: usize, offset: Out<usize>, size: Out<usize>) {
        c.function(function, false)?.parameter(index, offset, size)
    }
    12040 fn cuKernelGetParamInfo(kernel: Handle, index: usize, offset: Out<usize>, size: Out<usize>) {
        c.function(kernel, true)?.parameter(index, offset, size)
    }
    13020 fn cuFuncGetParamCount(function: Handle, out: Out<usize>) {
        out.set(c.function(function, false)?.kernel.parameters.len())
    }
    13020 fn cuKernelGetParamCount(kernel: Handle, out: Out<usize>) {
        out.set(c.function(kernel, true)?.kernel.parameters.len())
    }
    2020 fn cuFuncGetAttribute(out: Out<i32>, attribute: u32, function: Handle) {
        out.set(c.functions.get(function)?.attribute(attribute)?)
    }
    12000 fn cuKernelGetAttribute(out: Out<i32>, attribute: u32, kernel: Handle, device: i32) {
        device::ordinal(device).and_then(|_| out.set(c.function(kernel, true)?.attribute(attribute)?))
    }
    9000 fn cuFuncSetAttribute(function: Handle, attribute: u32, value: i32) {
        c.set_attribute(function, attribute, value)
    }
    12000 fn cuKernelSetAttribute(attribute: u32, value: i32, kernel: Handle, device: i32) {
        device::ordinal(device).and(c.function(kernel, true))?;
        c.set_attribute(kernel, attribute, value)
    }
    3000 fn cuFuncSetCacheConfig(function: Handle, config: u32) {
        c.functions.get(function).and(valid(config <= 3))
    }
    12000 fn cuKernelSetCacheConfig(kernel: Handle, config: u32, device: i32) {
        device::ordinal(device).and(c.function(kernel, true)).and(valid(config <= 3))
    }
}
