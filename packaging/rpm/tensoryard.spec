# The CUDA toolkit is not free, so that plugin is built only with --with cuda.
%bcond_with cuda
%bcond_without hip
%bcond_without mpi
%bcond_without vulkan
%bcond_without check

%global plugins %{_libdir}/tensoryard/plugins
%global completions %{_datadir}/bash-completion/completions
# Plugins are not libraries that anything links.
%global __provides_exclude_from ^%{plugins}/.*$

Name:           tensoryard
Version:        1.0.0
Release:        1%{?dist}
Summary:        Plans, runs and times ONNX models on whatever devices a machine has
License:        MIT
Source0:        tensoryard-%{version}.tar.gz
BuildRequires:  cmake gcc ninja-build pkgconfig(inih) pkgconfig(libpcre2-8)
BuildRequires:  nanopb-devel nanopb-generator onnx-devel
%if %{with check}
BuildRequires:  pkgconfig(cmocka)
%endif
Requires:       %{name}-libs%{?_isa} = %{version}-%{release}

%description
Tensoryard loads backend plugins, asks each what it can do and what its limits
are, and splits a tensor graph across them. This package holds the command and
the machine's settings.

%package libs
Summary:        Tensoryard's libraries
Requires:       %{name}-plugin-cpu%{?_isa} = %{version}-%{release}
%description libs
The library that runs tensor graphs, and the one that reads ONNX files.

%package devel
Summary:        Tensoryard's development files and plugin SDK
Requires:       %{name}-libs%{?_isa} = %{version}-%{release}
%description devel
The headers, the manual, the kit and the template for plugins, and
tensoryard-check, which tests one.

%package llm
Summary:        Runs GGUF language models with Tensoryard
Requires:       %{name}-libs%{?_isa} = %{version}-%{release}
%description llm
The command that generates text with a language model.

%package plugin-cpu
Summary:        Tensoryard's plugin for the CPU
%description plugin-cpu
Runs graphs on the host's processors.

%package plugin-sim
Summary:        Tensoryard's plugin for simulated devices
%description plugin-sim
Makes devices from their descriptions, to plan for hardware that is not there.

%if %{with vulkan}
%package plugin-vulkan
Summary:        Tensoryard's plugin for Vulkan
BuildRequires:  glslc vulkan-headers
Requires:       libvulkan.so.1()(64bit)
%description plugin-vulkan
Runs graphs on any GPU with a Vulkan 1.2 driver.
%endif

%if %{with hip}
%package plugin-hip
Summary:        Tensoryard's plugin for AMD GPUs
BuildRequires:  clang >= 19 lld rocm-hip-devel
Requires:       (libamdhip64.so.7()(64bit) or libamdhip64.so.6()(64bit) or libamdhip64.so.5()(64bit))
%description plugin-hip
Runs graphs through the HIP runtime of ROCm.
%endif

%if %{with mpi}
%package plugin-mpi
Summary:        Tensoryard's plugin for devices on other machines
BuildRequires:  openmpi-devel
Requires:       openmpi
%description plugin-mpi
Adds the devices of the other ranks of an MPI job, and holds their server.
%endif

%if %{with cuda}
%package plugin-cuda
Summary:        Tensoryard's plugin for NVIDIA GPUs
BuildRequires:  cuda-toolkit >= 12.3
Requires:       libcuda.so.1()(64bit)
Recommends:     libnvidia-ml.so.1()(64bit)
Suggests:       libcufft.so.12()(64bit)
%description plugin-cuda
Runs graphs through the CUDA driver.
%endif

%prep
%autosetup

%build
%{?set_build_flags}
%{?with_mpi:%{?_openmpi_load}}
cmake -S . -B build -G Ninja -DCMAKE_BUILD_TYPE=None -DCMAKE_SKIP_INSTALL_RPATH=ON \
    -DCMAKE_INSTALL_PREFIX=%{_prefix} -DCMAKE_INSTALL_LIBDIR=%{_lib} \
    -DCMAKE_INSTALL_LIBEXECDIR=%{_libexecdir} -DCMAKE_INSTALL_SYSCONFDIR=%{_sysconfdir} \
    -DTENSORYARD_TESTS=%{with check} -DTENSORYARD_CUDA=%{with cuda} -DTENSORYARD_HIP=%{with hip} \
    -DTENSORYARD_MPI=%{with mpi} -DTENSORYARD_VULKAN=%{with vulkan}
cmake --build build %{?_smp_mflags}

%install
DESTDIR=%{buildroot} cmake --install build
install -d %{buildroot}%{_sysconfdir}/tensoryard/conf.d
mv %{buildroot}%{_datadir}/tensoryard/tensoryard.ini %{buildroot}%{_sysconfdir}/tensoryard

%if %{with check}
%check
%{?with_mpi:%{?_openmpi_load}}
ctest --test-dir build --label-exclude slow --output-on-failure
%endif

%files
%{_bindir}/tensoryard
%dir %{_sysconfdir}/tensoryard
%dir %{_sysconfdir}/tensoryard/conf.d
%config(noreplace) %{_sysconfdir}/tensoryard/tensoryard.ini
%{completions}/tensoryard
%{_datadir}/zsh/site-functions/_tensoryard
%{_mandir}/man1/tensoryard.1*
%{_mandir}/man5/tensoryard.ini.5*

%files libs
%license LICENSE
%{_libdir}/libtensoryard.so.1*
%{_libdir}/libtensoryard-onnx.so.1*
%{_libexecdir}/tensoryard

%files devel
%doc README.md docs
%{_bindir}/tensoryard-check
%{_includedir}/tensoryard
%{_libdir}/cmake/Tensoryard
%{_libdir}/libtensoryard*.so
%{_libdir}/libtensoryard-sdk.a
%{_libdir}/pkgconfig/tensoryard*.pc
%{_datadir}/tensoryard
%{completions}/tensoryard-check
%{_mandir}/man1/tensoryard-check.1*

%files llm
%{_bindir}/tensoryard-llm
%{completions}/tensoryard-llm
%{_mandir}/man1/tensoryard-llm.1*

%files plugin-cpu
%dir %{_libdir}/tensoryard
%dir %{plugins}
%{plugins}/*cpu.*

%files plugin-sim
%{plugins}/*sim.*

%if %{with vulkan}
%files plugin-vulkan
%{plugins}/*vulkan.*
%endif

%if %{with hip}
%files plugin-hip
%{plugins}/*hip.*
%endif

%if %{with mpi}
%files plugin-mpi
%{plugins}/*mpi.*
%endif

%if %{with cuda}
%files plugin-cuda
%{plugins}/*cuda.*
%endif
